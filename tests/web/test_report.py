import re
from dataclasses import replace

from click.testing import CliRunner

from oddwatch.cli import main
from oddwatch.web import report
from tests.project import metrics
from tests.web.serving import data_of


def test_a_report_of_several_monitors_keeps_them_apart(tmp_path, monkeypatch):
    write_report, replays, path = report.write_report, [], tmp_path / "out.html"
    monkeypatch.setattr(report, "write_report", lambda path, title, one: replays.append(one))
    for name, fault in (("pump", 270), ("fan", 200)):
        metrics(300, faults=[fault]).to_csv(tmp_path / f"{name}.csv")
        CliRunner().invoke(main, ["scan", str(tmp_path / f"{name}.csv"), "--report", str(path)])
    pump, fan = replays
    [incident], [key] = fan.incidents, fan.incident_ids
    frozen = (incident.blame[0].model_copy(update={"frozen": True}),)
    fan = replace(
        fan, incidents=[incident.model_copy(update={"id": 2, "blame": frozen})], incident_ids={key: 2}
    )
    write_report(path, "both", pump, fan)

    page = path.read_text().partition("<script>")[0]
    names, axes = re.findall("<h2>(pump|fan)</h2>", page), data_of(page, "axis")
    links = {
        name: [one["link"] for one in axis["incidents"]] for name, axis in zip(names, axes, strict=False)
    }
    assert links == {"pump": ["#incident-1"], "fan": ["#incident-2"]}
    assert ["(frozen)</strong>" in part for part in page.split('id="incident-')[1:]] == [False, True]
    assert "Rows: 600. Incidents: 2." in page
    assert ("The last model of fan" in page, "The last model of pump" in page) == (True, True)


def test_a_feature_that_was_never_blamed_has_its_unit_in_a_report(tmp_path):
    frame, path = metrics(100), tmp_path / "out.html"
    frame.assign(flow=frame.flow.map("{} W".format)).to_csv(tmp_path / "pump.csv")
    CliRunner().invoke(main, ["scan", str(tmp_path / "pump.csv"), "--report", str(path)])
    page = path.read_text().partition("<script>")[0]
    assert "Incidents: 0." in page
    charts = [one for one in data_of(page, "chart") if one["kind"] == "feature"]
    assert {one["name"]: one["unit"] for one in charts} == {"flow": "W", "pressure": "", "temperature": ""}
