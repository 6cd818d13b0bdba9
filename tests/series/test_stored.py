"""What the store gives back, beside what the models said as they scored."""

import io
import json
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from oddwatch import History
from oddwatch.clock import to_micros
from oddwatch.config.file import store_url
from oddwatch.engine import engine
from oddwatch.errors import NotFound
from oddwatch.store.database import Database
from oddwatch.store.maintenance import pruning
from oddwatch.store.read import chart
from oddwatch.store.read.latest import load_latest
from tests.project import fleet, metrics
from tests.web.serving import serving

BAND = ["expected", "low", "high"]
KEY = ["time", "feature"]


@pytest.fixture
def said(monkeypatch):
    """Gives the unrounded numbers of every cell that was scored so far."""
    frames, advance = [], engine.advance

    def spy(streams, rows, bands):
        verdicts = advance(streams, rows, bands)
        for own, band in zip(rows, (one.band for one in verdicts), strict=True):
            if band:
                index = pd.MultiIndex.from_product(
                    [band.names, pd.to_datetime(own.times, unit="us", utc=True)]
                )
                frames.append(pd.DataFrame(band.values.reshape(4, -1).T, index, ["seen", *BAND]))
        return verdicts

    monkeypatch.setattr(engine, "advance", spy)
    return lambda: pd.concat(frames).swaplevel().rename_axis(KEY).sort_index()


def stored(project, monitor="pump", **filters):
    with History(project.config) as history:
        return pd.DataFrame(history.series(monitor, **filters))


def charted(project, since=0, until=2**62):
    with Database(store_url(project.config)) as database:
        return {
            one.feature: one for one in chart.chart_series(database, "pump", None, int(since), int(until))
        }


def awkward(rows):
    """A counter that is reset, one that is seldom read, a constant, a feature with holes and a late one."""
    frame, rng = metrics(rows, faults=[400]), np.random.default_rng(1)
    frame["sent"] = rng.poisson(600, rows).cumsum() % 200_000
    frame["seldom"] = pd.Series(rng.poisson(60, rows).cumsum(), frame.index)[::5]
    frame["version"] = 3.1
    frame.loc[rng.random(rows) < 0.1, "flow"] = np.nan
    frame["late"] = pd.Series(rng.normal(1e12, 3, rows), frame.index)[300:]
    return frame


def test_series_are_what_the_verdicts_were_made_with_whatever_the_batches(any_project, said):
    project, frame = any_project, awkward(900)
    project.watch_file('counters = ["sent", "seldom"]\nrefit = "3h"')
    edges = [0, 1, 30, 200, *range(201, 206), 330, *range(340, 400, 7), 880, 900]
    with project.daemon() as daemon:
        for start, end in pairwise(edges):
            project.append(frame[start:end])
            project.tick(daemon)
    assert project.count("models") > 3
    assert 0 < project.count("band_rows") < 64
    found, exact = stored(project).set_index(KEY), said()
    scored = found.dropna(subset="expected")
    assert scored.index.equals(exact.index)
    np.testing.assert_allclose(scored.seen, exact.seen, rtol=1e-12)
    assert (scored[BAND] - exact[BAND]).abs().le((exact.high - exact.low) / 100, axis=0).all(axis=None)

    seen = found.seen.unstack()
    pd.testing.assert_frame_equal(
        seen[["flow", "late"]], frame[["flow", "late"]], check_names=False, check_freq=False
    )
    np.testing.assert_allclose(seen.sent[1:60], frame.sent.diff()[1:60] / 60)  # a rate in warm-up too
    assert found.expected.unstack()[:60].isna().all(axis=None)

    # A range, and a chart, begin with rates that need the rows before them.
    for row in (64, 127, 500, 895):
        part = stored(project, since=frame.index[row], until=frame.index[row] + timedelta(minutes=3))
        pd.testing.assert_frame_equal(part.set_index(KEY), found.loc[frame.index[row] : frame.index[row + 2]])
    for name, line in charted(project).items():
        assert (line.seen.min(), line.seen.max()) == (seen[name].min(), seen[name].max())
        assert line.unit == ("/s" if name in ("sent", "seldom") else None)


@pytest.mark.parametrize("seed", range(3))
def test_features_that_come_and_go_keep_their_own_bands(project, said, seed):
    rng, frame = np.random.default_rng(seed), metrics(800, seed=seed)
    for job in range(24):
        frame[f"job{job}"] = frame.flow[30 * job : 30 * job + rng.integers(1, 150)] * job
    project.configure('[monitors.pump]\nsource = { type = "file", path = "pump.jsonl" }')
    with project.daemon() as daemon:
        for start, end in pairwise([0, *sorted(rng.integers(0, 800, 25)), 800]):
            with (project.folder / "pump.jsonl").open("a") as file:
                for time, row in frame[start:end].iterrows():
                    print(json.dumps({"time": time.isoformat(), **row.dropna()}), file=file)
            project.tick(daemon)
        [served] = load_latest(daemon.database, daemon.id, None, None, lambda *_: True)
    assert project.count("feature_names") > 5
    found, exact = stored(project).set_index(KEY), said().dropna()
    assert list(found.seen.dropna()) == list(frame.stack().dropna().sort_index())
    assert (
        (found.loc[exact.index, exact.columns] - exact)
        .abs()
        .le((exact.high - exact.low) / 100, axis=0)
        .all(axis=None)
    )
    assert {name: line.seen.max() for name, line in charted(project).items()} == dict(frame.max())
    last = frame.ffill().iloc[-1]
    assert dict(zip(served.features, served.numbers[1], strict=True)) == dict(last[served.features])


def test_blame_agrees_with_the_series_and_no_count_is_expected_to_be_negative(project):
    frame = metrics(400, faults=[300]).assign(errors=np.random.default_rng(0).poisson(1, 400))
    project.watch_file()
    project.append(frame.assign(balance=frame.flow - 30))
    project.run_once()
    found = stored(project).set_index(KEY)
    with History(project.config) as history:
        part = next(history.incidents(feature="temperature")).blame[0]
    line = found.loc[part.time, "temperature"]
    assert line.seen == part.seen
    assert list(line[BAND]) == pytest.approx(
        [part.expected, part.low, part.high], abs=(part.high - part.low) / 100
    )
    lowest = found.low.groupby("feature").min()
    assert lowest.errors == 0 > lowest.balance


@pytest.mark.parametrize("order", ["some late", "stopped at night"])
def test_a_long_chart_loses_no_spike_and_reads_few_rows(any_project, order, monkeypatch):
    project, rng, count = any_project, np.random.default_rng(2), 30_000
    frame = metrics(count, step="10s").assign(sent=np.arange(count) * 10.0)
    spikes = np.arange(200, count, 997)
    frame.iloc[spikes, 0] += rng.choice([-50, 50], len(spikes))
    frame.iloc[20_000:, 3] += 5_000
    settings = 'counters = ["sent"]\nrefit = "7d"\n'
    if order == "stopped at night":
        frame["on"], settings = (frame.index.hour > 5) * 1, f'{settings}only_when = "on = 1"'
        frame, settings = frame.rename(columns={"on": "power"}), settings.replace('"on', '"power')
    project.watch_file(settings)
    late = frame.index[spikes[5:8]] if order == "some late" else []
    for part in (frame.drop(late)[:15_001], frame.loc[late], frame.drop(late)[15_001:]):
        project.append(part)
        project.run_once()
    read, at_positions = [], chart.at_positions
    monkeypatch.setattr(
        chart, "at_positions", lambda *given: read.append(len(given[2])) or at_positions(*given)
    )

    every = stored(project).assign(time=lambda lines: lines.time.map(to_micros)).set_index(KEY)
    times = frame.index.map(to_micros)
    for first, end in ((0, count - 1), (spikes[2], spikes[20] + 1), (spikes[2] + 1, spikes[20])):
        lines = charted(project, times[first], times[end])
        assert set(lines["pressure"].times) & set(times[spikes]) == set(
            times[spikes[(first <= spikes) & (spikes < end)]]
        )
        assert lines["sent"].seen.max() == 501
        for name, line in lines.items():
            assert line.thinned
            assert 90 < len(line.times) <= 600
            true = every.loc[[(time, name) for time in line.times]]
            np.testing.assert_array_equal(
                [line.seen, line.expected, line.low, line.high], true[["seen", *BAND]].T
            )
    assert max(read) < 1_000


@pytest.mark.parametrize("every", [50, 30_000], ids=["many late rows", "one stray date"])
def test_misdated_rows_cost_a_long_chart_no_spike(project, every):
    frame, spikes = metrics(30_000, step="10s"), np.arange(301, 30_000, 750)
    frame.iloc[spikes, 2] += 30
    frame.iloc[spikes + 2, 1] += 300  # so that the oddest row of its stretch is another
    back = pd.Timedelta("8h" if every == 50 else "7000D") * (np.arange(30_000) % every == 25).astype(int)
    project.watch_file('refit = "7d"')
    project.append(frame.set_axis((frame.index - back).rename("time")))
    project.run_once()
    assert set(charted(project)["flow"].times) >= set(frame.index[spikes].map(to_micros))


@pytest.mark.parametrize("stop", [10, 110])
def test_a_counter_has_no_rate_across_a_stop_and_does_not_page_for_it(project, stop):
    running = np.arange(900) % 400 < 400 - stop
    frame = metrics(900).assign(power=running * 1, made=(600 * running).cumsum())
    project.watch_file('counters = ["made"]\nonly_when = "power = 1"')
    project.append(frame)
    project.run_once()
    lines = stored(project, features=["made"]).set_index("time")
    assert set(lines.seen.dropna()) == set(charted(project)["made"].seen) == {10}
    assert project.count("incidents") == 0
    assert list(lines.index[lines.seen.isna()]) == list(frame.index[[400, 800]])


def test_retention_takes_bands_and_extremes_with_their_rows(any_project):
    project = any_project
    project.watch_file()
    project.append(metrics(9_000, faults=[1_000], step="10s"))
    project.run_once()
    before = stored(project).set_index(KEY)
    with Database(store_url(project.config)) as database:
        list(pruning.prune_rows(database, 1, 0, 2_500))
        after = stored(project).set_index(KEY)
        assert len(after) == 3 * project.count("rows") < 3 * 7_000
        pd.testing.assert_frame_equal(after, before.loc[after.index])
        line = charted(project)["temperature"]
        assert set(line.times) <= set(after.index.levels[0].map(to_micros))
        assert line.seen.max() > 100  # the incident's rows stay
        list(pruning.prune_rows(database, 1, 0, 9_000))
    assert project.count("band_rows") == 0 <= project.count("extremes") < project.count("band_blocks") < 6


@pytest.mark.parametrize("kind", ["few digits", "wandering"])
def test_bands_add_under_a_quarter_to_the_store(project, kind):
    rng = np.random.default_rng(3)
    values = (
        rng.poisson(3, (4_000, 40))
        if kind == "few digits"
        else rng.normal(size=(4_000, 40)).cumsum(0).round(1)
    )
    project.watch_file()
    project.append(pd.DataFrame(values, metrics(4_000).index).add_prefix("metric_"))
    project.run_once()
    used = "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
    [(whole,)] = project.sql(used)
    for table in ("band_rows", "band_blocks", "extremes", "latest"):
        project.sql(f"DROP TABLE {table}")
    [(without,)] = project.sql(used)
    assert without < whole <= 1.25 * without


def test_the_command_scan_python_and_the_api_give_the_same_lines(project):
    odd = '=a,"b"'
    frame = fleet(700, {"web2": [500], odd: []}).assign(sent=lambda rows: np.arange(len(rows)) * 30)
    project.watch_file('by = "host"\ncounters = ["sent"]', listen="127.0.0.1:0")
    project.append(frame)
    project.run_once()
    printed = project.run("series", "--format", "csv").stdout
    assert printed.startswith("time,monitor,entity,feature,seen,expected,low,high\n")
    assert (
        project.run(
            "scan", "pump.csv", "--by", "host", "--counter", "sent", "--series", "--format", "csv"
        ).stdout
        == printed
    )
    python = stored(project)
    assert len(python) == 4 * 1_400 - 2
    lines = pd.read_csv(io.StringIO(printed), parse_dates=["time"])
    pd.testing.assert_frame_equal(lines, python, check_dtype=False)

    table = project.run("series", "-e", "web2", "--feature", "temperature", "--state", "incident").stdout
    assert table.splitlines()[1].split()[:5] == [
        *("2024-03-01T08:20:00Z", "pump", "host=web2", "temperature"),
        str(frame[frame.host == "web2"].temperature.iloc[500].round(4)),
    ]
    assert 'did you mean "flow"' in project.run("series", "--feature", "flwo", status=1).stderr
    with History(project.config) as history, pytest.raises(NotFound, match="no feature"):
        history.series("pump", features="flwo")

    with serving(project) as (_, client):
        assert client.get("/api/series?thin=false&format=csv").text == printed
        thinned = pd.DataFrame(client.get("/api/series?monitor=pump&entity=web2&feature=temperature").json())
        assert client.get("/api/series?since=1h").json() == []
        assert client.get("/api/series?feature=flwo").status_code == 404
    assert 200 < len(thinned) <= 600
    thinned["time"] = pd.to_datetime(thinned.time)
    assert len(thinned.merge(python)) == len(thinned)
    assert thinned.seen.max() == python.seen[python.feature == "temperature"].max()
