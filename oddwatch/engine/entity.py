"""One entity in memory: its stream, and what it has scored and fitted since the last commit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from oddwatch.detect.rows import Change, Incident, Ints, Rows, Verdicts
from oddwatch.detect.stream import Stream
from oddwatch.engine.feedback import Feedback, Learnt
from oddwatch.engine.gaps import Gaps
from oddwatch.store.write.rows import FIRST_LEFT_OUT
from oddwatch.store.write.state import Fit


@dataclass
class Stretch:
    """Consecutive rows, scored by one model."""

    position: int  # of the first row, counted over all of the entity's rows
    rows: Rows
    order: Ints  # each row's place in its batch
    verdicts: Verdicts
    fit: Fit | None  # None: the model that was current at the last commit

    @property
    def end(self) -> int:
        return self.position + len(self.rows)

    @cached_property
    def latest(self) -> int:
        return int(self.rows.times.max())


@dataclass(frozen=True, eq=False)
class Refit:
    """A refit under way."""

    learnt: Learnt
    recent: list[Rows] = field(default_factory=list)  # the rows scored since its window ended


@dataclass(eq=False)
class Entity:
    name: str
    labels: dict[str, str]
    stream: Stream
    id: int | None = None  # None until it is stored
    model_id: int | None = None  # as of the last commit
    incident_ids: dict[int, int] = field(default_factory=dict)  # the store's id for each incident number
    described: tuple[Incident, ...] = ()  # its open incidents, as they were last stored
    lost_model: bool = False  # its stored model cannot be used, and no refit has been tried since
    stored_at: int | None = None  # when its last row was stored
    stored_names: tuple[str, ...] | None = None  # that row's feature names
    latest: tuple[float | None, float | None] = (None, None)  # that row's chi2 and p-value
    gaps: Gaps = field(default_factory=Gaps)
    stretches: list[Stretch] = field(default_factory=list)
    left_out: list[Stretch] = field(default_factory=list)  # rows that are stored, but not scored
    left_out_count: int = 0
    left_out_names: tuple[str, ...] | None = None  # as `stored_names`
    fits: list[Fit] = field(default_factory=list)
    refit: Refit | None = None
    refit_errors: list[str] = field(default_factory=list)  # the last few, since a refit last succeeded
    feedback: Feedback = field(default_factory=Feedback)
    learnt: Learnt = field(default_factory=Learnt)

    @property
    def relearning(self) -> bool:
        """Feedback has been given or undone since its model was fitted."""
        return self.stream.model is not None and self.feedback.ids() != self.learnt.feedback

    @property
    def refit_due(self) -> bool:
        if self.relearning or self.lost_model:
            return True
        return self.stream.refit_due and not self.feedback.holding

    @property
    def just_recovered(self) -> set[int]:
        """The numbers of the incidents that have recovered since the last commit."""
        changes = (change for stretch in self.stretches for change in stretch.verdicts.changes)
        return {change.incident.number for change in changes if change.incident.reason == "recovered"}

    def rows_before_refit(self, rows: Rows) -> int:
        """How many of these rows to score before a refit may be due."""
        return self.stream.rows_before_refit(rows[: self.feedback.rows_before_check(rows)])

    def record(self, rows: Rows, order: Ints, verdicts: Verdicts) -> None:
        """Keep the rows that the stream has just scored, with their verdicts, until the next commit."""
        position, fit = self.stream.seen - len(order), self.fits[-1] if self.fits else None
        if fit is not None and self.feedback.new_normals:
            changes = [self._accept_if_new_normal(change, verdicts, fit) for change in verdicts.changes]
            verdicts = replace(verdicts, changes=changes)
        self.stretches.append(Stretch(position, rows, order, verdicts, fit))
        self.feedback.note_rows(rows, position)
        for change in verdicts.changes:
            end = position + change.row if change.event == "resolved" else None
            self.feedback.note_span(change.incident, end)
        if self.refit is not None:
            self.refit.recent.append(rows)

    def leave_out(self, rows: Rows, order: Ints) -> None:
        """Keep rows for the next commit that the stream does not see."""
        verdicts = Verdicts.warming_up(len(rows), 0)
        self.left_out.append(Stretch(FIRST_LEFT_OUT + self.left_out_count, rows, order, verdicts, None))
        self.left_out_count += len(rows)

    def _accept_if_new_normal(self, change: Change, verdicts: Verdicts, fit: Fit) -> Change:
        """Mark an anomaly as accepted, not recovered, if it ended because a new normal was just learnt.

        The daemon does this between batches. This covers a refit and an ending that fall in the same batch.
        """
        incident, found = change.incident, self.feedback.new_normal
        recovered = incident.kind == "anomaly" and incident.reason == "recovered"
        if not recovered or incident.number in self.feedback.real:
            return change
        if found is None or found.id not in self.learnt.feedback or self.refit_errors:
            return change
        odd = verdicts.anomaly[: change.row].any() or any(
            stretch.verdicts.anomaly.any() for stretch in self.stretches if stretch.fit is fit
        )
        if odd or not found.covers(incident.number, incident.start):
            return change
        return replace(change, incident=replace(incident, reason="accepted"))


def changes_in_order(entities: Iterable[Entity]) -> list[tuple[Entity, Stretch, Change]]:
    """Incident changes in the order of the batch's rows, so that ids do not depend on where batches end."""
    changes = [
        (entity, stretch, change)
        for entity in entities
        for stretch in entity.stretches
        for change in stretch.verdicts.changes
    ]
    return sorted(changes, key=lambda found: found[1].order[found[2].row])
