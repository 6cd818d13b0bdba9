"""/metrics/features, and the Grafana dashboard for it."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from oddwatch import History
from oddwatch.clock import SECOND, to_micros
from tests.project import fleet, metrics
from tests.servers import program, prometheus, wait_for
from tests.web.serving import ANY_PORT, serving

DASHBOARD = json.loads((Path(__file__).parents[2] / "examples" / "grafana-dashboard.json").read_text())


def samples(text):
    return pd.DataFrame(
        {"name": sample.name.removeprefix("oddwatch_feature_"), "value": sample.value, **sample.labels}
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    )


def test_each_features_latest_reading_is_served_under_real_labels_after_a_restart(any_project):
    project, odd = any_project, 'a "b" \\ é'
    frame = fleet(130, {odd: [], "web2": []}).assign(**{"feature": "x", "1st zone": "eu"})
    frame.iloc[-6:, 2] = np.nan  # flow was last read three rows ago
    project.watch_file('by = ["host", "feature", "1st zone"]', listen=ANY_PORT)
    for part in (frame[:-4], frame[-4:], frame[-1:].assign(host="new")):
        project.append(part)
        project.run_once()
    with serving(project) as (_, client):
        answer = client.get("/metrics/features")
        some = samples(client.get("/metrics/features?entity=web2&feature=flow").text)
        assert client.get("/metrics/features?monitor=pmup").status_code == 404
    project.config.write_text(project.config.read_text() + 'ignore = ["flow"]')
    with serving(project) as (_, client):
        assert set(samples(client.get("/metrics/features").text).feature.dropna()) == {
            "pressure",
            "temperature",
        }
    subprocess.run([program("promtool"), "check", "metrics"], input=answer.content, check=True)
    found = samples(answer.text)
    assert set(found.exported_feature) == {"x"}
    assert set(found.exported_1st_zone) == {"eu"}
    assert (len(some), set(some.host), set(some.feature.dropna())) == (6, {"web2"}, {"flow"})
    assert set(found.name[found.host == "new"]) == {"oddwatch_entity_info", "seen", "age_seconds"}

    served = (
        found[found.host == odd]
        .dropna(subset="feature")
        .pivot(index="feature", columns="name", values="value")
    )
    with History(project.config) as history:
        lines = pd.DataFrame(history.series("pump", odd)).dropna().groupby("feature").last()
    assert list(served.seen) == list(lines.seen)
    for name in ("expected", "low", "high"):
        assert ((served[name] - lines[name]).abs() <= (lines.high - lines.low) / 100).all()
    assert list(served.age_seconds) == pytest.approx(
        (project.clock.now() - lines.time.map(to_micros)) / SECOND, abs=1e-3
    )
    assert served.age_seconds.flow - served.age_seconds.pressure == pytest.approx(180)


def test_every_query_of_the_grafana_dashboard_answers_on_a_real_prometheus(project, tmp_path):
    monitors = {"hosts": 'by = "instance"', "pump": ""}
    project.configure(
        "".join(
            f'[monitors.{name}]\nsource = {{ type = "file", path = "{name}.csv" }}\n{by}\n'
            for name, by in monitors.items()
        ),
        ANY_PORT,
    )
    hosts = fleet(200, {"a:9100": [], "b:9100": [195]}).rename(columns={"host": "instance"})
    project.append(hosts, "hosts.csv")
    project.append(metrics(200), "pump.csv")
    project.run_once()
    with serving(project) as (_, client):
        job = {"job_name": "oddwatch", "metrics_path": "/metrics/features", "honor_labels": True}
        job |= {"scrape_interval": "1s", "static_configs": [{"targets": [client.base_url.netloc.decode()]}]}
        with prometheus(tmp_path, config=json.dumps({"scrape_configs": [job]})) as url:

            def ask(path, query, chosen, **more):
                query = re.sub(r"\$(\w+)", lambda found: chosen[found[1]], query)
                parameters = {"query" if path == "query" else "match[]": query}
                return (
                    httpx.get(f"{url}/api/v1/{path}", params=parameters, trust_env=False)
                    .raise_for_status()
                    .json()["data"]
                )

            def options(name, **chosen):
                [variable] = [one for one in DASHBOARD["templating"]["list"] if one["name"] == name]
                selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                return ask(f"label/{label}/values", selector, chosen)

            def panels(**chosen):
                return {
                    target.get("legendFormat", panel["title"]): ask("query", target["expr"], chosen)["result"]
                    for panel in DASHBOARD["panels"]
                    for target in panel["targets"]
                }

            wait_for(lambda: ask("query", "oddwatch_feature_high", {})["result"])
            assert options("monitor") == ["hosts", "pump"]
            assert options("entity", monitor="hosts") == ["instance=a:9100", "instance=b:9100"]
            assert options("feature", monitor="hosts") == ["flow", "pressure", "temperature"]
            assert all(panels(monitor="pump", entity="", feature="flow").values())
            calm, hot = (
                panels(monitor="hosts", entity=f"instance={host}:9100", feature="temperature")
                for host in "ab"
            )

    def value(result):
        [one] = result
        return float(one["value"][1])

    assert all(hot.values())
    assert (value(calm["seen"]), value(hot["seen"])) == tuple(hosts.temperature[-2:])
    assert value(hot["low"]) < value(hot["expected"]) < value(hot["high"]) < value(hot["seen"])
    assert (value(hot["Entities"]), value(hot["Features outside their band"])) == (2, 1)
    oddest = hot["Oddest features now"]
    assert len(oddest) == 6
    assert {"instance": "b:9100", "feature": "temperature"}.items() <= oddest[0]["metric"].items()
    [upper] = [
        one
        for one in DASHBOARD["panels"][-1]["fieldConfig"]["overrides"]
        if one["matcher"]["options"] == "high"
    ]
    assert {"id": "custom.fillBelowTo", "value": "low"} in upper["properties"]
