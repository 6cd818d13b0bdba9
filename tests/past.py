"""A store with a known past, written as the daemon writes it. No model is fitted, so nothing here varies."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from oddwatch.clock import SECOND, to_micros
from oddwatch.config.file import store_url
from oddwatch.detect import rows as detected
from oddwatch.records import entity_name
from oddwatch.store import tables
from oddwatch.store.database import Database
from oddwatch.store.write import incidents, state
from oddwatch.store.write.rows import Scored, insert_rows

START = datetime(2024, 3, 1, tzinfo=UTC)
LIMIT, PAGE_AT = 20.0, 45.0
HOSTILE = "=<img src=x onerror=alert(1)></script>'\"%{x}\x1b[2J"
CONFIG = "".join(f'[monitors.{name}]\nsource = {{ type = "http" }}\n' for name in ("shop", "pump"))


def minute(number):
    return START + timedelta(minutes=number)


def summary(regimes=("idle", "busy")):
    line = np.linspace(0.1, 10, 20)
    plot = {"expected": line, "seen": line * 1.1, "line": line, "low": line * 0.8, "high": line * 1.2}
    return {
        "features": ["cpu", "latency", "bytes"],
        "rates": ["bytes"],
        "counters": ["bytes"],
        "page_at": PAGE_AT,
        "regimes": list(regimes),
        "quantiles": {name: values.tolist() for name, values in plot.items()},
        "projection": {"x": [0, 1, 5, 6], "y": [0, 1, 0, 1], "regime": [r for r in regimes for _ in "12"]},
    }


class Past:
    def __init__(self, project):
        self.database = Database(store_url(project.config))
        self.database.migrate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.database.close()

    def entity(self, monitor, labels, chi2, seconds=None, faults=(), regimes=("idle", "busy")):
        """A row for each chi2, a minute apart unless `seconds` are given. A second model takes over halfway.

        A fault is (first row, end row or None, feature, its value). Returns the ids of their incidents.
        """
        count, chi2 = len(chi2), np.array(chi2, float)
        seconds = np.arange(count) * 60 if seconds is None else np.asarray(seconds)
        times = to_micros(START) + seconds.astype(np.int64) * SECOND
        names = tuple(dict.fromkeys(["cpu", "latency", "bytes", *(fault[2] for fault in faults)]))
        values = np.full((count, len(names)), 40.0)
        values[:, 2] = seconds * 7.0
        number, blamed, ids = np.zeros(count, np.int64), {}, {}
        with self.database.write() as connection:
            monitor_id = self._monitor(connection, monitor)
            [entity_id] = state.insert_entities(connection, monitor_id, [(entity_name(labels), labels)])
            fit = state.Fit(b"", summary(regimes), int(times[0]), int(times[-1]), count, LIMIT, 0.1)
            fits, stored_names = [fit, replace(fit)], {}
            state.insert_models(connection, [(entity_id, own) for own in fits], to_micros(START))
            models = [own.id for own in fits]
            for own, (first, end, feature, seen) in enumerate(faults, 1):
                chi2[first:end], number[first:end], values[first:end, names.index(feature)] = 500, own, seen
                blamed |= dict.fromkeys(range(first, end or count), (feature,))
                ending = (
                    {"end_time": int(times[end]), "reason": "recovered", "end_position": end} if end else {}
                )
                ids[own] = incidents.open_incident(
                    connection,
                    **{"monitor_id": monitor_id, "entity_id": entity_id, "kind": "anomaly", "number": own},
                    **{"start_time": int(times[first]), "first_position": first, "model_id": models[0]},
                    **{"stored_at": 0, "told": "all", **ending},
                )
                blame = (detected.Blame(feature, seen, 40.0, 0.9, 35.0, 45.0, int(times[first])),)
                incidents.describe_incident(
                    connection, ids[own], detected.Incident(own, 0, 500, 1e-12, blame), lambda name: None
                )
            regime = np.array([regimes[row % 2] for row in range(count)], object)
            for model, part in zip(models, (slice(0, count // 2), slice(count // 2, count)), strict=True):
                rows = detected.Rows(times, names, values, regime)[part]
                features = {row - part.start: f for row, f in blamed.items() if part.start <= row < part.stop}
                scores = chi2[part]
                verdicts = detected.Verdicts(
                    scores, np.exp(-scores), scores > LIMIT, number[part], LIMIT, PAGE_AT, features
                )
                insert_rows(
                    connection, [Scored(entity_id, part.start, rows, verdicts, model, ids)], stored_names, 0
                )
            last = {"last_time": int(times.max()), "last_chi2": float(chi2[-1]), "warm_up": 1}
            state.update_entities(
                connection, [{"id": entity_id, "row_count": count, "model_id": models[1], **last}]
            )
        return list(ids.values())

    def _monitor(self, connection, name):
        monitors = tables.monitors
        if not connection.execute(monitors.select().where(monitors.c.name == name)).first():
            connection.execute(monitors.insert(), {"name": name, "first_run_at": 0})
        return state.load_monitor(connection, name).id


def usual_past(project, listen="off", top=""):
    """Three entities of 300 rows, the first 10 of them warm-up, and these incidents:

    1  shop web1  minutes  50-60   latency high     4  shop web2  minutes  20-250  cpu high
    2  shop web1  minutes 100-110  latency low      5  pump       minutes 280-     HOSTILE high
    3  shop web1  minutes 200-210  latency high
    """
    project.configure(f"{top}\n{CONFIG}", listen)
    calm = np.concatenate([np.full(10, np.nan), np.random.default_rng(0).uniform(1, 10, 290)])
    with Past(project) as past:
        faults = [(50, 60, "latency", 120), (100, 110, "latency", 2), (200, 210, "latency", 130)]
        past.entity("shop", {"host": "web1", "zone": "eu"}, calm, faults=faults)
        past.entity("shop", {"host": "web2", "zone": "eu"}, calm, faults=[(20, 250, "cpu", 95)])
        past.entity(
            "pump", {"site": HOSTILE}, calm, faults=[(280, None, HOSTILE, 99)], regimes=("<b>a</b>", HOSTILE)
        )
