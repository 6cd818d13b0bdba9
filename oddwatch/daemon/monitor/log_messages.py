"""A monitor's log messages for the operator, each sent once or at a limited rate."""

import logging
from collections.abc import Collection, Sequence

from oddwatch.clock import Clock
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Intake
from oddwatch.engine.shaping.mistakes import Mistakes
from oddwatch.plugins import BadRow

WARM_UP_SECONDS = 10.0
BAD_ROW_SECONDS = 60.0


class LogMessages:
    def __init__(self, log: logging.Logger, clock: Clock) -> None:
        self._log = log
        self._clock = clock
        self.text_columns: set[str] = set()
        self.had_rows = self._warm = self._told_of_misfit = False
        self._told_progress = 0.0
        self._next_warm_up = self._next_bad_row = 0.0

    def report_intake(self, intake: Intake, mistakes: Mistakes) -> None:
        if new := sorted(intake.text_columns - self.text_columns)[: 100 - len(self.text_columns)]:
            self.text_columns.update(new)
            self._log.warning(
                "text is not watched: %s (`label`, `by` or `ignore` can take it)", ", ".join(new)
            )
        if intake.pieces and not self.had_rows:
            self.had_rows = True
            for problem in mistakes.unknown(intake) + mistakes.hints(intake):
                self._log.warning("%s", problem)
        if intake.misfit and not self._told_of_misfit:
            self._told_of_misfit = True
            self._log.warning("%s", intake.misfit)

    def report_bad_rows(self, bad: Sequence[BadRow], total: int) -> None:
        if bad and self._clock.ticks() >= self._next_bad_row:
            self._next_bad_row = self._clock.ticks() + BAD_ROW_SECONDS
            self._log.warning("kept a bad row aside (%d so far): %s", total, bad[0].reason)

    def report_warm_up(self, entities: Collection[Entity]) -> None:
        if self._warm or not entities:
            return
        furthest = max(entity.stream.warm_up for entity in entities)
        if furthest >= 1:
            self._warm = True
            self._log.info("has a model, and gives verdicts")
        elif furthest != self._told_progress and self._clock.ticks() >= self._next_warm_up:
            self._told_progress = furthest
            self._next_warm_up = self._clock.ticks() + WARM_UP_SECONDS
            self._log.info("warming up: %.0f%% of the rows for a first model", 100 * furthest)
