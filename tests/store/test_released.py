"""What a release has stored opens, whole, in this one."""

import shutil

import pytest

from oddwatch.detect.model import Model
from tests.project import parse
from tests.store.released import FOLDER, ROWS, history

ARCHIVES = sorted(FOLDER.glob("*.zip"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.stem)
def test_the_daemon_goes_on_from_a_released_store(project, archive, caplog):
    shutil.unpack_archive(archive, project.folder)
    project.append(history()[ROWS:])
    assert project.run_once()
    assert "damaged" not in caplog.text

    verdicts = parse(project.run("history", "--scores", "--format", "csv").stdout)
    assert len(verdicts) == len(history())
    assert all(verdict["chi2"] for verdict in verdicts[100:])
    assert {verdict["incident"] for verdict in verdicts[ROWS - 5 : ROWS + 7]} == {"2"}
    incidents = parse(project.run("history", "--format", "csv").stdout)
    assert [(it["features"], it["reason"]) for it in incidents] == [("temperature", "recovered")] * 2
    assert "overheating" in project.run("feedback", "list").stdout

    models = [Model.from_bytes(arrays).summary() for (arrays,) in project.sql("SELECT arrays FROM models")]
    assert ["busy", "idle"] in [summary["regimes"] for summary in models]
    assert {"daily": ["pressure"]} in [summary["habits"] for summary in models]
