"""Drive a Stream as the engine does, with the rows kept in memory."""

from dataclasses import dataclass, field

import numpy as np

from oddwatch.detect.model import Model, fit_model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Rows, Window
from oddwatch.detect.stream import Stream
from oddwatch.detect.window import window_runs


@dataclass
class Replay:
    chi2: np.ndarray
    p_value: np.ndarray
    anomaly: np.ndarray
    incident: np.ndarray
    features: dict = field(default_factory=dict)
    changes: list = field(default_factory=list)  # of (row, event, incident)
    refits: list = field(default_factory=list)  # rows seen at each
    stream: Stream | None = None


def load_window(rows, out, stream):
    first = int(np.argmax(rows.times[: stream.seen] >= stream.window_start))
    positions = np.concatenate([np.arange(*run) for run in window_runs(first, stream.seen)])
    loaded = rows[positions]
    names = sorted(
        name for name, column in zip(rows.names, loaded.values.T, strict=True) if not np.isnan(column).all()
    )
    loaded = Rows(loaded.times, tuple(names), loaded.columns(names), loaded.labels)
    return Window(loaded, positions, out.anomaly[positions], out.incident[positions])


def replay(rows, policy=None, batch=10_000, restart=False):
    """With `restart`, the stream is rebuilt from bytes after every batch."""
    policy, count = policy or Policy(), len(rows)
    out = Replay(np.empty(count), np.empty(count), np.zeros(count, bool), np.zeros(count, np.int64))
    stream = Stream(policy, None, None)
    while (start := stream.seen) < count:
        waiting = rows[start : start + batch]
        verdicts = stream.advance(waiting[: stream.until_refit(waiting)])
        for name in ("chi2", "p_value", "anomaly", "incident"):
            getattr(out, name)[start : stream.seen] = getattr(verdicts, name)
        out.features.update({start + row: names for row, names in verdicts.features.items()})
        out.changes += [(start + change.row, change.event, change.incident) for change in verdicts.changes]
        if stream.refit_due:
            stream.adopt(fit_model(policy, load_window(rows, out, stream), stream.model), rows[:0])
            out.refits.append(stream.seen)
        if restart:
            stream = Stream(policy, stream.dump(), stream.model and Model.from_bytes(stream.model.to_bytes()))
    out.stream = stream
    return out
