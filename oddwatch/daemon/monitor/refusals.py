"""Tells rows being refused for a lasting reason from a stray bad row."""

from collections.abc import Sequence
from dataclasses import dataclass

from oddwatch.clock import SECOND
from oddwatch.engine.intake import Intake
from oddwatch.plugins import BadRow

LASTING_ROWS = 20  # by which refused rows must outnumber the others,
LASTING = 300 * SECOND  # and for how long


@dataclass
class Tally:
    """What became of a run's rows."""

    stored: int = 0
    refused: int = 0
    reason: str = ""  # the latest
    joined: int = 0  # records in the stored rows, beyond one in each

    @classmethod
    def of(cls, intake: Intake, unread: Sequence[BadRow] = (), joined: int = 0) -> "Tally":
        """`unread` and `joined` are the batch's own."""
        bad = [*unread, *intake.bad]
        taken = sum([len(piece.order) for piece in intake.pieces.values()])
        return cls(taken, len(bad), bad[-1].reason if bad else "", joined)

    @property
    def excess(self) -> int:
        """Of refused records over good ones."""
        return self.refused - self.stored - self.joined

    @property
    def rows(self) -> int:
        return self.stored + self.refused

    @property
    def mostly_refused(self) -> str | None:
        """What a command fails with, if so."""
        if self.excess <= 0:
            return None
        return f"{self.refused:,} of {self.rows + self.joined:,} rows were refused; the latest: {self.reason}"

    def __add__(self, later: "Tally") -> "Tally":
        stored, refused = self.stored + later.stored, self.refused + later.refused
        return Tally(stored, refused, later.reason or self.reason, self.joined + later.joined)


@dataclass
class Refusals:
    """It is stored with the monitor, so that it carries over from one `--once` to the next."""

    excess: int = 0  # of refused rows over stored ones, up to LASTING_ROWS
    since: int | None = None  # when it reached that; cleared when it is back at 0
    latest: int = 0  # when the latest row was refused,
    reason: str = ""  # and why
    limit: str | None = None  # a limit that rows are past: that does not mend itself
    crowded_out: str | None = None  # the entity that found no room, if that is the limit
    limit_time: int = 0  # the rows' clock at that refusal

    def count(self, batch: Tally, now: int) -> None:
        self.excess = max(0, min(self.excess + batch.excess, LASTING_ROWS))
        if batch.refused:
            self.latest, self.reason = now, batch.reason
        if self.excess == LASTING_ROWS and self.since is None:
            self.since = now
        elif not self.excess:
            self.since = None

    def lasting_reason(self, once: bool) -> str | None:
        """Why most rows keep being refused, if they do. A run of `--once` cannot wait and see."""
        lasting = self.since is not None and (once or self.latest - self.since >= LASTING)
        return self.reason if lasting else None
