"""What is stored depends on the rows alone."""

import json

import numpy as np
import pandas as pd
import pytest

from oddwatch import History
from oddwatch.engine.pool import Pool
from tests.project import INCIDENTS, VERDICTS, assert_same_verdicts, fleet, metrics, parse


@pytest.mark.parametrize("seed", range(2))
def test_batches_and_restarts_change_nothing(project, seed):
    rng = np.random.default_rng(seed)
    frame = fleet(700, {"b": [400, 620], "a": [500]}, step="10min")
    frame.loc[rng.random(len(frame)) < 0.02, "flow"] = np.nan
    project.watch_file('by = ["host"]\nwindow = "2d"')
    for part in np.split(np.arange(len(frame)), np.sort(rng.choice(range(1, len(frame)), 12, replace=False))):
        project.append(frame.iloc[part])
        project.run_once()
    in_parts = project.sql(VERDICTS), project.sql(INCIDENTS)

    project.store = "sqlite:///whole.db"
    project.watch_file('by = ["host"]\nwindow = "2d"')
    project.run_once()
    assert_same_verdicts(in_parts[0], project.sql(VERDICTS))
    assert in_parts[1] == project.sql(INCIDENTS)
    assert [incident[1] for incident in in_parts[1]][:2] == ["host=b", "host=a"]


def test_scan_by_entity_gives_what_the_daemon_stores(project):
    project.append(fleet(400, {"a": [350], "b": [300]}))
    project.watch_file('by = ["host"]')
    project.run_once()
    scanned = parse(project.run("scan", "pump.csv", "--by", "host", "--format", "csv").stdout)
    assert scanned == parse(project.run("history", "--scores", "--format", "csv").stdout)
    assert {(line["entity"], line["incident"]) for line in scanned if line["incident"]} == {
        ("host=b", "1"),
        ("host=a", "2"),
    }


def test_verdicts_carry_their_limits_and_kind_wherever_they_are_read(any_project):
    project = any_project
    project.append(metrics(400, faults=[300]))
    project.watch_file()
    project.run_once()
    with History(project.config) as history:
        verdicts = list(history.verdicts())
        assert list(history.verdicts(kind="anomaly")) == [v for v in verdicts if v.incident]
        assert not list(history.verdicts(kind="missing"))
        [incident] = history.incidents(kind="anomaly")
        assert not list(history.incidents(kind="missing"))
    new = ["envelope", "page_at", "kind"]
    assert list(pd.DataFrame(verdicts))[6:] == ["monitor", "entity", *new]
    assert verdicts[0][8:] == (None, None, None)
    assert all(v.anomaly == (v.chi2 > v.envelope) and v.page_at >= v.envelope for v in verdicts[60:])
    assert {(v.incident, v.kind) for v in verdicts} == {(None, None), (1, "anomaly")}
    assert project.sql(f"SELECT {', '.join(new)} FROM verdicts ORDER BY time_us") == [v[8:] for v in verdicts]
    for command in (["scan", "pump.csv"], ["history", "--scores"]):
        record = json.loads(project.run(*command, "--format", "json").stdout)[305]
        assert [record[key] for key in new] == [*map(pytest.approx, verdicts[305][8:10]), "anomaly"]

    part = incident.blame[0]
    assert part.low < part.expected < part.high < part.seen
    assert metrics(400, faults=[300]).temperature[part.time] == part.seen
    assert "no kind" in project.run("history", "--kind", "mising", status=1).stderr


def test_every_verdict_names_a_model_fitted_before_it(any_project):
    any_project.append(metrics(300))
    any_project.watch_file()
    any_project.run_once()
    assert any_project.count("rows WHERE (chi2 IS NULL) <> (model_id IS NULL)") == 0
    joined = "rows r JOIN models m ON m.id = r.model_id WHERE m.window_end < r.time"
    assert any_project.count(joined) == any_project.count("rows WHERE chi2 IS NOT NULL") > 200


def test_late_repeated_and_far_future_rows_are_scored_and_rewind_nothing(any_project):
    project, frame = any_project, metrics(900, faults=[800])
    times = frame.index.to_numpy().copy()
    times[300], times[310], times[320] = times[5], times[309], times[320] + pd.Timedelta(days=4000)
    project.append(frame.set_axis(pd.Index(times, name="time")))
    project.watch_file('refit = "1h"\nwindow = "5h"')
    project.run_once()
    assert project.count("rows WHERE position >= 300 AND chi2 IS NOT NULL") == 600
    later = project.sql(
        "SELECT row_count FROM models WHERE window_end > :time", time=frame.index[330].value // 1000
    )
    assert len(later) >= 7
    assert all(290 <= rows <= 330 for (rows,) in later)
    assert project.sql("SELECT feature FROM incident_history") == [("temperature",)]


def test_features_may_appear_and_vanish(project):
    frame = metrics(900).assign(noise=np.random.default_rng(1).normal(size=900))
    records = frame.reset_index().astype({"time": str}).to_dict("records")
    with (project.folder / "pump.csv").open("w") as file:
        for row, record in enumerate(records):
            del record["noise" if row < 300 else "flow"]
            print(json.dumps(record), file=file)
    project.watch_file()
    assert project.run_once()
    summaries = [json.loads(summary) for (summary,) in project.sql("SELECT summary FROM models ORDER BY id")]
    assert "noise" not in summaries[0]["features"]
    assert "noise" in summaries[-1]["features"]
    assert project.count("verdicts WHERE json_extract(features, '$.flow') IS NOT NULL") == 300
    assert project.count("rows WHERE position >= 300 AND chi2 IS NULL") == 0


def test_an_entity_takes_five_thousand_features(project):
    values = np.random.default_rng(0).normal(size=(3, 5_000)).round(2)
    project.append(pd.DataFrame(values, metrics(3).index).add_prefix("f"))
    project.watch_file()
    assert project.run_once()
    assert [len(json.loads(text)) for (text,) in project.sql("SELECT features FROM verdicts")] == [5_000] * 3


def test_entities_past_the_cap_are_kept_as_bad_rows(any_project):
    any_project.append(fleet(10, {"a": [], "b": [], "c": []}))
    any_project.watch_file('by = ["host"]\nmax_entities = 2')
    any_project.run_once()
    assert any_project.count("rows") == 20
    bad = any_project.sql("SELECT reason, text FROM bad_rows")
    assert len(bad) == 10
    assert "host=c: max_entities is 2" in bad[0][0]
    assert "temperature" in bad[0][1]


def test_a_bad_row_is_counted_and_kept_and_the_rest_go_on(any_project, caplog):
    any_project.append(metrics(50).assign(note="fine"))
    with (any_project.folder / "pump.csv").open("a") as file:
        file.write("not a time,1,2,3,\0\n")
    any_project.append(metrics(50, start="2024-03-02").assign(note="fine"))
    any_project.watch_file()
    assert any_project.run_once()
    assert any_project.count("rows") == 100
    assert any_project.sql("SELECT bad_rows FROM monitors") == [(1,)]
    assert any_project.sql("SELECT text FROM bad_rows")[0][0].startswith("not a time")
    assert "text is not watched: note" in caplog.text


@pytest.mark.parametrize("damage", ["UPDATE models SET arrays = :junk", "UPDATE entities SET state = :junk"])
def test_damage_is_got_over(any_project, damage, caplog):
    project, frame = any_project, metrics(700, faults=[295])
    frame.iloc[600:612, 0] += 8
    project.watch_file()
    project.append(frame[:300])
    project.run_once()
    project.sql(damage, junk=b"junk")
    project.append(frame[300:])
    assert project.run_once()
    assert "damaged" in caplog.text
    assert project.count("rows WHERE position >= 300 AND chi2 IS NOT NULL") == 400
    assert project.sql("SELECT reason FROM incidents") == [("recovered",)] * 2  # the open one went on
    assert project.count("incidents WHERE first_position BETWEEN 600 AND 612") == 1


def test_a_refit_whose_rows_have_all_been_deleted_stops_nothing(project):
    frame = metrics(200)
    project.watch_file()
    with project.daemon() as daemon:
        for part in (frame[:59], frame[59:60]):
            project.append(part)
            daemon.monitors["pump"].poll()  # leaves the first refit due
    project.sql("DELETE FROM rows")
    project.append(frame[60:])
    assert project.run_once()
    assert project.count("rows WHERE chi2 IS NOT NULL") > 50


class HeldPool(Pool):
    """Refits finish only when the test lets them."""

    def __init__(self):
        self.holding, self.held = False, []

    def submit(self, *work):
        done = super().submit(*work)
        if not self.holding:
            return done
        self.held.append((type(done)(), done))
        return self.held[-1][0]


def test_live_the_old_model_scores_until_the_refit_is_stored(project):
    frame, pool = metrics(420), HeldPool()
    project.watch_file('refit = "30m"')
    project.append(frame[:300])
    with project.daemon(pool=pool) as daemon:
        project.tick(daemon)
        pool.holding = True
        for row in range(300, 400, 5):
            project.append(frame[row : row + 5])
            project.tick(daemon)
        [(old,)] = project.sql("SELECT DISTINCT model_id FROM rows WHERE position BETWEEN 305 AND 399")
        [(future, done)] = pool.held
        future.set_result(done.result())
        project.tick(daemon)
        project.append(frame[400:])
        project.tick(daemon)
    assert project.count("rows") == 420
    assert project.sql("SELECT DISTINCT model_id FROM rows WHERE position >= 400") == [(old + 1,)]


def test_unwatched_text_is_still_reported_after_an_idle_restart(project):
    project.append(metrics(5).assign(note="fine"))
    project.watch_file()
    project.run_once()
    project.run_once()
    assert project.sql("SELECT text_columns FROM monitors") == [('["note"]',)]


def test_features_are_stored_as_json_whatever_their_names_and_sizes(any_project):
    names = ['a"},{', "b\\n%s", "é"]
    values = [[1e-300, -1e22, 0.1], [5.0, 1 / 3, 123456789.125]]
    any_project.append(pd.DataFrame(values, metrics(2).index, names))
    any_project.watch_file()
    any_project.run_once()
    stored = any_project.sql("SELECT CAST(features AS TEXT) FROM verdicts ORDER BY time_us")
    assert [json.loads(text) for (text,) in stored] == [dict(zip(names, row, strict=True)) for row in values]


def test_a_models_range_is_that_of_the_rows_that_it_learnt_from_in_whatever_order_they_came(project):
    frame = metrics(60)
    times = frame.index[[1, 0, *range(2, 58), 59, 58]].to_list()
    times[30] += pd.Timedelta(days=300)  # too far from its neighbours to be learnt from
    project.watch_file()
    for part in (slice(1), slice(1, None)):  # a file that is read at once would be sorted
        project.append(frame.set_axis(pd.Index(times, name="time"))[part])
        project.run_once()
    with History(project.config) as history:
        [model] = history.models()
    assert (model.window_start, model.window_end, model.rows) == (frame.index[0], frame.index[-1], 59)
