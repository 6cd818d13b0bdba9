"""Rows put through the shaper, with times in seconds."""

import numpy as np

from oddwatch.clock import SECOND, to_datetime
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.shaping.shaper import Shaper
from oddwatch.plugins import Row

START = 1_709_251_200  # 2024-03-01
NOW = (START + 100 * 86_400) * SECOND


def rows_of(pairs):
    return [Row(to_datetime(round((START + time) * SECOND)), values) for time, values in pairs]


def listed(intake):
    """Each row's time and values. Its labels are among them, and `left out` where it is."""
    found = []
    for piece in intake.pieces.values():
        rows = piece.rows
        for time, cells, label, at in zip(rows.times, rows.values, rows.labels, piece.order, strict=True):
            values = {n: v for n, v in zip(rows.names, cells.tolist(), strict=True) if not np.isnan(v)}
            values |= piece.labels | ({"label": label} if label else {})
            values |= {"left out": True} if intake.left_out is not None and intake.left_out[at] else {}
            found.append((at, time / SECOND - START, values))
    return [row[1:] for row in sorted(found)]


def take(pairs, **given):
    settings = MonitorSettings(source={}, **given)
    return Shaper(settings, settings.policy()).take_in(rows_of(pairs), lambda *_: True, NOW, "never")


def shaped(pairs, **given):
    return listed(take(pairs, **given))


def with_restarts(batches, **given):
    """As `shaped`, with a new shaper for each batch that knows only what the last one stored."""
    settings, stored, found = MonitorSettings(source={}, **given), {}, []
    for number, batch in enumerate(batches, 1):
        shaper = Shaper(settings, settings.policy(), filter(None, stored.values()))
        waiting = "more" if number < len(batches) else "never"
        found += listed(shaper.take_in(rows_of(batch), lambda *_: True, NOW, waiting))
        stored |= shaper.memory.changes()
    return found
