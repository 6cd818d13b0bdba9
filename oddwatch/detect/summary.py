"""A model in plain, JSON-safe terms."""

from typing import TYPE_CHECKING, Any

import numpy as np

from oddwatch.detect.clock import SECOND
from oddwatch.detect.envelope import BAND

if TYPE_CHECKING:
    from oddwatch.detect.model import Model


def summarise(model: "Model") -> dict[str, Any]:
    origin, baseline, envelope = model.origin, model.baseline, model.scorer.envelope
    regimes, names = baseline.regimes, np.array(model.names, dtype=object)
    labels = list(regimes.labels) or [f"regime {k + 1}" for k in range(len(regimes.centres))]
    rank = regimes.projection.shape[1]
    expected, seen, line, error = envelope.plot.T
    summary = {
        "rows": origin.rows,
        "features": list(model.names),
        "step": origin.step / SECOND,
        "regimes": labels,
        "wlda": f"{len(names)} features to {rank}" if rank else "identity",
        "wlda_components": rank,
        "habits": {habit.cycle: names[habit.features].tolist() for habit in baseline.habits},
        "trends": names[baseline.slope != 0].tolist(),
        "rates": names[model.growth != 0].tolist(),
        "counters": names[model.counters].tolist(),  # the declared ones: only these are shown as rates
        "views": list(model.scorer.views),
        "df": envelope.df,
        "limit": envelope.limit(origin.rate),
        "page_at": 2 * envelope.limit(origin.rate),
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
        x, y, regime = origin.sample.T.tolist()
        summary["projection"] = {"x": x, "y": y, "regime": [labels[int(k)] for k in regime]}
    return summary
