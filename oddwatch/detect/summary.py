"""A model in plain, JSON-safe terms."""

from datetime import timedelta
from itertools import compress
from typing import Any

import numpy as np

from oddwatch.detect.clock import DAY, HOUR, SECOND
from oddwatch.detect.expected.profiles import Cycle
from oddwatch.detect.model import Model, Parameters
from oddwatch.detect.rows import Floats
from oddwatch.detect.scoring.envelope import BAND, Plot

CYCLES = {HOUR: "hourly", DAY: "daily", 7 * DAY: "weekly"}
DECIMALS = 3  # enough for a plot


def summarise(
    model: Model, stacked: Parameters, entity: int, plot: Plot, plane: Floats | None
) -> dict[str, Any]:
    """`plane` is some rows in the regimes' projection."""
    origin, names, baseline = model.origin, model.names, stacked.expectation.baseline
    labels = list(origin.regimes) or [f"regime {k + 1}" for k in range(baseline.centres.shape[-1])]
    rank = baseline.regimes.projection.shape[1]
    expected, seen, line, error = plot.lines
    drawn = np.array([expected, seen, line, line - BAND * error, line + BAND * error]).round(DECIMALS)

    def having(values: Any) -> list[str]:
        return list(compress(names, values[entity, :, 0].tolist()))

    summary = {
        "rows": origin.rows,
        "features": list(names),
        "step": origin.step / SECOND,
        "regimes": labels,
        "wlda": f"{len(names)} features to {rank}" if rank else "identity",
        "wlda_components": rank,
        "habits": {_name(one.cycle): [names[i] for i in one.features] for one in model.profiles.habits},
        "trends": having(baseline.slope),
        "relations": [[names[i] for i in one.pair[entity, :, 0]] for one in stacked.scorer.relations],
        "rates": having(stacked.growth),
        "counters": having(stacked.counters),  # the declared ones: only these are shown as rates
        "df": len(names),
        "limit": model.limit,
        "page_at": model.page_at,
        "tail": "fitted" if plot.heavy else "chi-square",
        "accept_after": origin.patience * origin.step / SECOND,
        "quantiles": dict(zip(("expected", "seen", "line", "low", "high"), drawn.tolist(), strict=True)),
    }
    if plane is not None:
        x, y, regime = plane.round(DECIMALS).tolist()
        summary["projection"] = {"x": x, "y": y, "regime": [labels[int(k)] for k in regime]}
    return summary


def _name(cycle: Cycle) -> str:
    if cycle.weekend:
        return "weekend"
    return CYCLES.get(round(cycle.length)) or f"every {timedelta(seconds=round(cycle.length / SECOND))}"
