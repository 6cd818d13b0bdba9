"""Counts refused rows, to tell a lasting problem from a stray bad row."""

from dataclasses import dataclass

from oddwatch.clock import SECOND
from oddwatch.engine.intake import Intake
from oddwatch.plugins import Batch

LASTING_ROWS = 20  # the problem is lasting once refused rows outnumber stored ones by this many
LASTING = 300 * SECOND  # and have done so for this long


@dataclass
class Tally:
    """How many rows were stored, and how many refused."""

    stored: int = 0
    refused: int = 0
    reason: str = ""  # why the latest row was refused
    joined: int = 0  # records that were merged into another record's row

    @classmethod
    def of(cls, intake: Intake, batch: Batch) -> Tally:
        bad = [*batch.bad, *intake.bad]
        taken = sum([len(piece.order) for piece in intake.pieces.values()])
        merged = max(len(batch.rows) - taken - len(intake.bad), 0)  # by shaping
        return cls(taken, len(bad), bad[-1].reason if bad else "", batch.joined + merged)

    @property
    def excess(self) -> int:
        """Refused records minus good ones."""
        return self.refused - self.stored - self.joined

    @property
    def rows(self) -> int:
        return self.stored + self.refused

    @property
    def mostly_refused(self) -> str | None:
        """An error message if most rows were refused, else None."""
        if self.excess <= 0:
            return None
        return f"{self.refused:,} of {self.rows + self.joined:,} rows were refused; the latest: {self.reason}"

    def __add__(self, later: Tally) -> Tally:
        stored, refused = self.stored + later.stored, self.refused + later.refused
        return Tally(stored, refused, later.reason or self.reason, self.joined + later.joined)


@dataclass
class Refusals:
    """A monitor's recent refusals. They are stored, so that they carry over between runs of `--once`."""

    excess: int = 0  # refused rows minus stored ones, kept between 0 and LASTING_ROWS
    since: int | None = None  # when `excess` reached LASTING_ROWS; cleared when it is back at 0
    latest: int = 0  # when the latest row was refused
    reason: str = ""  # why it was refused
    limit: str | None = None  # the limit that rows exceed, such as `max_entities`
    crowded_out: str | None = None  # the entity that was refused, if the limit is `max_entities`
    limit_time: int = 0  # the time of the newest row when the limit was last hit

    def count(self, batch: Tally, now: int) -> None:
        self.excess = max(0, min(self.excess + batch.excess, LASTING_ROWS))
        if batch.refused:
            self.latest, self.reason = now, batch.reason
        if self.excess == LASTING_ROWS and self.since is None:
            self.since = now
        elif not self.excess:
            self.since = None

    def lasting_reason(self, once: bool) -> str | None:
        """Why most rows keep being refused, if they do. `--once` does not wait for LASTING to pass."""
        lasting = self.since is not None and (once or self.latest - self.since >= LASTING)
        return self.reason if lasting else None
