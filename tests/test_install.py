"""Packages as pip installs them, outside the checkout. Dependencies come from this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.servers import wait_for

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "oddwatch-inbox"


def install(package, target, monkeypatch):
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", target, package], check=True, capture_output=True)
    monkeypatch.setenv("PYTHONPATH", str(target))


def test_the_demo_works_when_installed_from_a_git_url(tmp_path, monkeypatch):
    """pip builds a wheel on the way, so this covers the wheel's contents too."""
    clone, site, log = tmp_path / "clone", tmp_path / "site", tmp_path / "log"
    shutil.copytree(ROOT / "oddwatch", clone / "oddwatch")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        subprocess.run(["git", *step], cwd=clone, check=True, capture_output=True)
    install(f"git+{clone.as_uri()}", site, monkeypatch)
    where = subprocess.check_output(
        [sys.executable, "-c", "import oddwatch; print(oddwatch.__file__)"], cwd=tmp_path
    )
    assert Path(os.fsdecode(where)).is_relative_to(site)

    command = [site / "bin" / "oddwatch", "demo"]
    with log.open("w") as file, subprocess.Popen(command, cwd=tmp_path, stdout=file, stderr=file) as demo:
        try:
            wait_for(lambda: log.read_text().count("recovered") >= 3 or demo.poll() is not None)
            url = log.read_text().partition("dashboard at ")[2].split()[0]
            page, incidents = httpx.get(url), httpx.get(f"{url}/api/incidents")
        finally:
            demo.terminate()
    assert (demo.returncode, page.status_code) == (0, 200)
    assert all(feature in incidents.text for feature in ("latency_ms", "cpu_percent", "memory_mb"))


@pytest.fixture
def inbox(project):
    (project.folder / "inbox").mkdir()
    for minute in range(3):
        record = {"time": f"2024-03-01T12:0{minute}:00Z", "level": minute}
        (project.folder / "inbox" / f"{minute}.json").write_text(json.dumps(record))
    project.configure('[monitors.tank]\nsource = { type = "inbox", folder = "inbox" }')
    return project


def test_the_example_plugin_installs_is_listed_conforms_and_runs(inbox, monkeypatch):
    install(EXAMPLE, inbox.folder / "site", monkeypatch)
    assert "Where the files arrive. [required]" in inbox.run("plugins", "inbox").stdout
    check = "check_source(Inbox, {'folder': 'inbox'})"
    imports = "from oddwatch_inbox import Inbox; from oddwatch.plugins.conformance import check_source"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], cwd=inbox.folder, check=True)
    inbox.run("run", "--once")
    assert inbox.sql("SELECT json_extract(features, '$.level') FROM verdicts") == [(0,), (1,), (2,)]


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "oddwatch_inbox.py").read_text() in (ROOT / "docs" / "plugins.md").read_text()
