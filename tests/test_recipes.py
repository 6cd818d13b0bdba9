"""The recipes, as docs/recipes.md has them. Only the ports differ."""

import re
import shlex
from pathlib import Path

import pytest

from oddwatch.config.load import load_config
from tests.plugins.sources.test_mqtt import Broker
from tests.servers import wait_for
from tests.shaping.test_monitors import stored

RECIPES = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text()


def blocks(language, title=""):
    text = RECIPES.partition(f"## {title}")[2].partition("\n## ")[0] if title else RECIPES
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


@pytest.mark.parametrize("config", blocks("toml"))
def test_each_config_loads(project, config):
    project.configure(config)
    assert load_config(project.config).monitors


def test_a_historians_export(project):
    [table], [command], [config] = (blocks(kind, "A historian") for kind in ("csv", "sh", "toml"))
    (project.folder / "exports").mkdir()
    (project.folder / "exports" / "monday.csv").write_text(table)
    scanned = project.run(*shlex.split(command)[1:], "--format", "csv").stdout
    assert re.findall(r"T(\d\d:\d\d):00Z", scanned) == ["23:00", "23:01", "23:02"]
    project.configure(config)
    assert project.run_once()
    assert stored(project) == [{"FT101": 30.2, "TT102": 61.5}, {"FT101": 30.4, "TT102": 61.5}]


def test_a_machine_on_mqtt(project):
    [config], [commands] = (blocks(kind, "A machine on MQTT") for kind in ("toml", "sh"))
    with Broker(project.folder) as broker:
        project.configure(config.replace("1883", str(broker.start().port)))
        with project.daemon() as daemon:
            wait_for(
                lambda: project.tick(daemon, 0) or "marks" in str(project.sql("SELECT cursor FROM monitors"))
            )
            broker.publish(re.findall(r"-t (\S+) -m (\S+)", commands))
            wait_for(
                lambda: project.tick(daemon, 0) or "flow" in str(project.sql("SELECT state FROM shaping"))
            )
            project.tick(daemon, 30)
    assert stored(project)[0] == {"flow": 30.2, "heat": 61.5}
    assert project.count("rows WHERE position < 0") == 0
