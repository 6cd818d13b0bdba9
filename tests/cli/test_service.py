import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from oddwatch.cli import main, service_unit
from oddwatch.cli.service_needs import find_needs
from oddwatch.cli.service_unit import Account, preparations, unit
from tests.servers import program

HOST = '[monitors.host]\nsource = { type = "host" }\n'
STRANGER = Account("oddwatch", None)


def service(*arguments, status=0):
    result = CliRunner().invoke(main, ["service", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_systemd_reads(text, folder):
    """The unit must pass without a remark. Returns systemd's own account of it."""
    file = folder / "oddwatch.service"
    file.write_text(text)
    command = [program("systemd-analyze"), "verify", file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "SYSTEMD_LOG_LEVEL": "debug"}
    ).stdout


def write_config(folder, text=HOST):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "oddwatch.toml").write_text(text)
    return folder / "oddwatch.toml"


def test_without_a_config_the_unit_watches_this_machine_unprivileged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = service("--user", "no-such-user").stdout
    read = as_systemd_reads(text, tmp_path)
    for setting in (
        "Type: notify",
        "User: no-such-user",
        "DynamicUser: yes",
        "WatchdogSec: 1min",
        "KillMode: mixed",
        "StateDirectory: oddwatch",
        "Environment: XDG_DATA_HOME=/var/lib",
        "ProtectProc: default",
        "ProcSubset: all",
        "/bin/kill -HUP",
    ):
        assert setting in read


@pytest.mark.parametrize("name", ["my pumps", "100%n $HOME ${X}", 'it\'s "a": b\\c', "größe;"])
def test_systemd_reads_odd_paths_as_they_are(tmp_path, monkeypatch, name):
    config, python = write_config(tmp_path / name), tmp_path / name / "python"
    python.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    read = as_systemd_reads(service("--config", config).stdout, tmp_path)
    assert re.search(rf"(BindPaths|ReadWritePaths): {re.escape(str(config.parent))}(:|$)", read, re.M)
    # It shows the command as a shell would take it, and before it turns $$ into $.
    line = re.search(r"Command Line: (.*oddwatch run.*)", read)[1]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"], text=True).splitlines()
    assert [re.sub(r"\$(\$?)", r"\1", word) for word in words[-7:]] == [
        *(str(python), "-P", "-m", "oddwatch", "run", "--config", str(config))
    ]


def test_secrets_need_not_be_set_and_are_never_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-very-secret-token")
    config = write_config(
        tmp_path, f'store = "${{STORE}}"\ntoken = "${{TOKEN}}"\nlisten = "0.0.0.0:80"\n{HOST}'
    )
    result = service("--config", config)
    assert "set STORE, TOKEN in /etc/oddwatch/oddwatch.env" in result.stderr
    assert "a-very-secret-token" not in result.output
    read = as_systemd_reads(result.stdout, tmp_path)
    assert "EnvironmentFile: -/etc/oddwatch/oddwatch.env" in read
    assert "AmbientCapabilities: cap_net_bind_service" in read
    assert "ReadWritePaths" not in read


@pytest.fixture
def homes(tmp_path, monkeypatch):
    monkeypatch.setattr(service_unit, "HOMES", (tmp_path / "home",))
    monkeypatch.setattr(service_unit, "TEMPORARY", ())
    (tmp_path / "home/ann/venv").mkdir(parents=True)
    (tmp_path / "home/ann").chmod(0o700)
    return tmp_path / "home"


def test_an_install_under_a_closed_home_is_mounted_for_the_service(homes):
    source = 'source = { type = "file", path = "../logs/*/today.csv" }'
    config = write_config(
        homes / "ann/watch", f'store = "sqlite:////var/lib/oddwatch/a.db"\n[monitors.a]\n{source}'
    )
    (homes / "ann/logs").mkdir()
    needs = replace(find_needs(config), install=[homes / "ann/venv"])
    lines = unit(needs, STRANGER).splitlines()
    assert {"ProtectHome=tmpfs", "StateDirectory=oddwatch"} <= set(lines)
    assert [line for line in lines if line.startswith("Bind")] == [
        f"BindReadOnlyPaths=-{homes}/ann/{name}" for name in ("logs", "venv", "watch")
    ]
    assert preparations(needs, STRANGER) == []


def test_the_owner_of_a_home_needs_nothing_prepared(homes):
    needs = replace(find_needs(write_config(homes / "ann/watch")), install=[homes / "ann/venv"])
    ann = Account("ann", os.getuid())
    assert {"ProtectHome=read-only", f"ReadWritePaths={homes}/ann/watch"} <= set(
        unit(needs, ann).splitlines()
    )
    assert preparations(needs, ann) == []


def test_what_the_user_could_not_read_or_write_is_said(homes):
    config = write_config(homes / "ann/watch")
    config.chmod(0o600)
    steps = preparations(replace(find_needs(config), install=[]), STRANGER)
    assert len(steps) == 3
    assert "useradd --system oddwatch" in steps[0]
    assert f"cannot write the store {config.parent}/oddwatch.db" in steps[1]
    assert f"setfacl -m u:oddwatch:rX {config}" in steps[2]


def test_another_programs_folder_is_never_handed_over(tmp_path):
    config = write_config(tmp_path, f'store = "sqlite:////var/lib/dpkg/a.db"\n{HOST}')
    assert "StateDirectory" not in service("--config", config).stdout


def test_what_would_make_a_wrong_unit_is_refused(tmp_path):
    config = write_config(tmp_path)
    assert "no privileges" in service("--config", config, "--user", "root", status=1).stderr
    assert "not a user's name" in service("--config", config, "--user", "a\nb", status=1).stderr
    assert "no such file" in service("--config", Path("absent.toml"), status=1).stderr
    assert "rename it" in service("--config", write_config(tmp_path / "a\nb"), status=1).stderr
    write_config(tmp_path, f'store = "sqlite:///~/a.db"\n{HOST}')
    assert "write out the ~" in service("--config", config, status=1).stderr
