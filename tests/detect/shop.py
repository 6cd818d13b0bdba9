"""A made-up web shop's metrics, and what a stream makes of them."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oddwatch.clock import Clock
from oddwatch.detect.model import Model
from oddwatch.detect.policy import Policy
from oddwatch.detect.rows import Rows
from oddwatch.detect.stream import Stream
from oddwatch.engine.engine import score_batch
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Piece
from oddwatch.engine.pool import Pool
from oddwatch.engine.refits import Refits

START = pd.Timestamp("2025-03-10", tz="UTC")  # a Monday


def shop(rng, days=16, step="10min"):
    """`orders` has a daily cycle and `queries` follows it. The rest are noise of different kinds."""
    index = pd.date_range(START, START + pd.Timedelta(days=days), freq=step, inclusive="left")
    frame = pd.DataFrame(index=index)
    frame["orders"] = 300 - 120 * np.cos(2 * np.pi * day(frame)) + rng.normal(0, 20, len(index))
    frame["queries"] = 5 * frame.orders + rng.normal(0, 12, len(index))
    frame["wait"] = rng.gamma(80, 0.25, len(index))
    frame["heap"] = rng.normal(700, 10, len(index))
    frame["retries"] = rng.poisson(3, len(index)).astype(float)
    return frame


def day(frame):
    """Each row's time, in days since the start."""
    return ((frame.index - START) / pd.Timedelta(days=1)).to_numpy()


def during(frame, start, hours=np.inf):
    return (day(frame) >= start - 1e-9) & (day(frame) < start + hours / 24 - 1e-9)


def to_rows(frame):
    features = frame.drop(columns="mode", errors="ignore")
    labels = frame["mode"].to_numpy(object) if "mode" in frame else np.full(len(frame), None)
    times = frame.index.as_unit("us").asi8
    return Rows(times, tuple(features), features.to_numpy(float), labels)


class StrictPool(Pool):
    """The engine would only log a refit that fails, and go on with the old model."""

    def __init__(self):
        self.ends = []  # the rows seen at each refit

    def submit(self, policy, jobs):
        future = super().submit(policy, jobs)
        assert not [outcome for outcome in future.result() if isinstance(outcome, str)]
        self.ends += [int(job.window.positions[-1]) + 1 for job in jobs]
        return future


class Outcome:
    """An entity's verdicts, joined up."""

    def __init__(self, entity, refits):
        self.stream, self.fits, self.refits = entity.stream, entity.fits, refits
        parts = [(stretch.position, stretch.verdicts) for stretch in entity.stretches]
        for name in ("chi2", "p_value", "anomaly", "incident", "envelope", "page_at"):
            columns = [np.broadcast_to(getattr(part, name), len(part.chi2)) for _, part in parts]
            setattr(self, name, np.concatenate(columns))
        self.features = {at + row: names for at, part in parts for row, names in part.features.items()}
        self.changes = [(at + one.row, one.event, one.incident) for at, part in parts for one in part.changes]


def run_engine(rows, policy=None, batch=None, restart=False):
    """With `restart`, the stream is rebuilt from bytes after every batch."""
    policy, batch, pool = policy or Policy(), batch or len(rows), StrictPool()
    entity = Entity("", {}, Stream(policy, None, None))
    refits = Refits(policy, pool, logging.getLogger("oddwatch"), Clock())
    for start in range(0, len(rows), batch):
        part = rows[start : start + batch]
        score_batch([(entity, Piece({}, part, np.arange(len(part))))], refits, catching_up=True)
        if restart:
            model = entity.stream.model and Model.from_bytes(entity.stream.model.to_bytes())
            entity.stream = Stream(policy, entity.stream.dump(), model)
    return Outcome(entity, pool.ends)


@dataclass
class Watched:
    frame: pd.DataFrame
    out: Outcome

    def incidents(self, start, hours=np.inf):
        """The incidents that are open at some time in that span, as they last stood."""
        numbers = np.unique(self.out.incident[during(self.frame, start, hours)])
        latest = {incident.number: incident for _, _, incident in self.out.changes}
        return [latest[number] for number in numbers if number]

    def blamed(self, start, hours):
        """The feature named first on most of the span's rows in an incident; None if it has none."""
        rows = np.flatnonzero(during(self.frame, start, hours) & (self.out.incident > 0))
        return pd.Series([self.out.features[row][0] for row in rows]).mode()[0] if len(rows) else None

    def calm(self, start, end=np.inf):
        """One short incident may come by chance."""
        open_rows = self.out.incident[during(self.frame, start, 24 * (end - start))]
        return len(set(open_rows) - {0}) <= 1 and np.count_nonzero(open_rows) < 20

    @property
    def summary(self):
        return self.out.fits[-1].summary

    def __repr__(self):
        days = day(self.frame)
        return "; ".join(
            f"{days[row]:.2f} {event} {incident.blame[0].feature if incident.blame else ''}"
            for row, event, incident in self.out.changes
        )


def watch(frame, **settings):
    return Watched(frame, run_engine(to_rows(frame), Policy(**settings)))
