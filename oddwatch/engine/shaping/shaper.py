"""The stage between a source and the engine: `pivot`, `every`, `derive` and `only_when`, in that order."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from oddwatch.config.expression import parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.engine.intake import Admit, Intake, PastLimit, as_bad, latest_limit, take_in, take_tables
from oddwatch.engine.shaping import states
from oddwatch.engine.shaping.assembly import Assembly
from oddwatch.engine.shaping.cells import cells_of, evaluate, with_column
from oddwatch.engine.shaping.memory import Memory
from oddwatch.engine.shaping.mistakes import Mistakes
from oddwatch.engine.shaping.readings import reader
from oddwatch.engine.shaping.sensor import SHORTEST_HOLD
from oddwatch.engine.tables import Tables
from oddwatch.plugins import BadRow, Row
from oddwatch.plugins.columns import Columns

# What follows a batch: "more" rows at once, "live" ones as they happen, "none" in this run, or "never" any.
Waiting = Literal["more", "live", "none", "never"]


class Shaper:
    def __init__(self, settings: MonitorSettings, policy: Policy, stored: Iterable[bytes] = ()) -> None:
        self._settings = settings
        self.memory = Memory(settings, stored)
        self.mistakes = Mistakes(settings)
        self.assembly = Assembly(settings, policy, self.memory) if settings.pivot or settings.every else None

    def take_in(self, given: Sequence[Row], admit: Admit, now: int, waiting: Waiting) -> Intake:
        """Shape the rows, and split them by entity. `only` and `ignore` apply in that last step."""
        settings, refused = self._settings, dict[int, Exception]()
        rows, bad = take_tables(given, settings)
        misfit, held = self.mistakes.misfit(rows, more=waiting == "more"), np.zeros(len(rows), bool)
        if self.assembly:
            self.assembly.add(rows, now, refused)
            bad += as_bad(rows, refused, settings)
            if waiting != "more":
                self.assembly.close_complete(everything=waiting == "never")
            if waiting == "live":
                self.assembly.close_overdue(now)
            rows, held = self.assembly.take()
        self.mistakes.note_names(rows)
        alone = states.alone(rows, settings)
        for name, text in settings.derive.items():
            cells = {one: cells_of(rows, one) for one in parse(text).names}
            rows = with_column(rows, name, evaluate(parse(text), cells))
        left_out, lacks = states.left_out(rows, settings, self.memory, now)
        rows = states.with_label(rows, alone, settings, self.memory, now)
        self.memory.forget_oldest()

        kept = np.flatnonzero(left_out | ~alone)
        intake = take_in(rows.select(kept), settings, admit)
        intake.bad = bad + intake.bad
        intake.past_limit = intake.past_limit or latest_limit(refused)
        if waiting != "more":
            intake.past_limit = intake.past_limit or _lasting(lacks)
        intake.left_out = left_out[kept] if left_out.any() else None
        intake.held = held[kept] if held.any() else None
        if lacks and not misfit:
            # A table's header shows all of its columns, whereas a message with the state may yet come.
            all_seen = waiting != "more" if settings.pivot else isinstance(given, Columns)
            misfit = self.mistakes.unknown_state(all_seen)
        intake.misfit = misfit
        return intake

    def screen(self, given: Sequence[Row]) -> dict[int, BadRow]:
        """The lines that `pivot` would refuse, by index."""
        settings, refused = self._settings, dict[int, Exception]()
        for order, columns in Tables.of(given, settings.columns.text, settings.columns.unread)[0].parts:
            read = reader(columns, settings)
            for row, index in enumerate(order.tolist()):
                try:
                    read(row)
                except ValueError as error:
                    refused[index] = error
        return dict(zip(sorted(refused), as_bad(given, refused, settings), strict=True))


def _lasting(lacks: Sequence[states.Lack]) -> PastLimit | None:
    """An entity without its state is not watched, and that must not go unnoticed."""
    for entity, name, span in lacks:
        if span >= SHORTEST_HOLD:
            return PastLimit(f'only_when needs "{name}", and {entity or "the source"} has sent none')
    return None
