"""A model in plain, JSON-safe terms."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from oddwatch.detect.clock import DAY, HOUR, SECOND
from oddwatch.detect.expected.habits import Cycle
from oddwatch.detect.scoring.envelope import BAND

if TYPE_CHECKING:
    from oddwatch.detect.model import Model

CYCLES = {HOUR: "hourly", DAY: "daily", 7 * DAY: "weekly"}


def summarise(model: "Model") -> dict[str, Any]:
    origin, baseline, envelope = model.origin, model.expectation.baseline, model.scorer.envelope
    regimes, names = baseline.regimes, np.array(model.names, dtype=object)
    labels = list(regimes.labels) or [f"regime {k + 1}" for k in range(regimes.centres.shape[1])]
    rank = len(regimes.projection)
    expected, seen, line, error = envelope.plot.astype(float)
    summary = {
        "rows": origin.rows,
        "features": list(model.names),
        "step": origin.step / SECOND,
        "regimes": labels,
        "wlda": f"{len(names)} features to {rank}" if rank else "identity",
        "wlda_components": rank,
        "habits": {_name(habit.cycle): names[habit.features].tolist() for habit in baseline.habits},
        "trends": names[baseline.slope[:, 0] != 0].tolist(),
        "relations": [names[relation.pair].tolist() for relation in model.scorer.relations],
        "rates": names[model.growth[:, 0] != 0].tolist(),
        "counters": names[model.counters[:, 0]].tolist(),  # the declared ones: only these are shown as rates
        "df": envelope.df,
        "limit": model.limit,
        "page_at": model.page_at,
        "tail": "fitted" if envelope.heavy else "chi-square",
        "accept_after": origin.patience * origin.step / SECOND,
        "quantiles": {
            "expected": expected.tolist(),
            "seen": seen.tolist(),
            "line": line.tolist(),
            "low": (line - BAND * error).tolist(),
            "high": (line + BAND * error).tolist(),
        },
    }
    if rank:
        x, y, regime = origin.sample.tolist()
        summary["projection"] = {"x": x, "y": y, "regime": [labels[int(k)] for k in regime]}
    return summary


def _name(cycle: Cycle) -> str:
    if cycle.weekend:
        return "weekend"
    return CYCLES.get(round(cycle.length)) or f"every {timedelta(seconds=round(cycle.length / SECOND))}"
