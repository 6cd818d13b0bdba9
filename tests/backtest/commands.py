"""Runs commands in this process, since starting one for each would take longer than the work."""

import logging
from contextlib import chdir

from click.testing import CliRunner

from oddwatch.cli import main
from tests.project import parse


def oddwatch(project, *arguments, status=0):
    root, own = logging.getLogger(), logging.getLogger("oddwatch")
    handlers, level = root.handlers, own.level
    root.handlers = []
    try:
        with chdir(project.folder):
            done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    finally:
        root.handlers = handlers
        own.setLevel(level)
        logging.captureWarnings(False)
    assert done.exit_code == status, done.stderr
    return done


def listed(project, *arguments):
    return parse(oddwatch(project, *arguments, "--format", "csv").stdout)


def events(lines):
    """What must agree between two lists of incidents. Their `chi2` may differ in its last digits."""
    keys = "id", "monitor", "entity", "kind", "start", "end", "reason", "features"
    return [tuple(line[key] for key in keys) for line in lines]


def other_config(project, settings, source='{ type = "file", path = "pump.csv" }'):
    (project.folder / "new.toml").write_text(f"[monitors.pump]\nsource = {source}\n{settings}")
    return "new.toml"
