"""The stage between a source and the engine: `pivot`, `every`, `derive` and `only_when`, in that order."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from oddwatch.config.expression import parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.detect.policy import Policy
from oddwatch.engine.intake import Admit, Intake, as_bad, latest_limit, take_in, take_tables
from oddwatch.engine.shaping import states
from oddwatch.engine.shaping.assembly import Assembly
from oddwatch.engine.shaping.cells import cells_of, evaluate, with_column
from oddwatch.engine.shaping.memory import Memory
from oddwatch.engine.shaping.mistakes import Mistakes
from oddwatch.plugins import Row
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
        left_out, undecided, lacking = states.left_out(rows, settings, self.memory)
        rows = states.with_label(rows, alone, settings, self.memory)
        self.memory.forget_oldest()

        kept = np.flatnonzero(left_out | ~alone)
        intake = take_in(rows.select(kept), settings, admit)
        intake.bad, intake.past_limit = bad + intake.bad, intake.past_limit or latest_limit(refused)
        intake.left_out = left_out[kept] if left_out.any() else None
        intake.held = held[kept] if held.any() else None
        intake.misfit = misfit
        if undecided:
            unknown = self.mistakes.unknown_names("only_when")
            intake.undecided = (
                undecided,
                unknown[0] if unknown else f'only_when: "{lacking}" has had no value',
            )
            # A table's header shows all of its columns, whereas a message with the state may yet come.
            if unknown and isinstance(given, Columns) and not settings.pivot:
                intake.misfit = misfit or unknown[0]
        return intake
