"""Scores a batch's entities together, and refits them by the rows' clock."""

from collections.abc import Callable, Sequence

import numpy as np

from oddwatch.detect.rows import Bools, Floats
from oddwatch.detect.stream import advance
from oddwatch.detect.tuning import FIRST_ROWS
from oddwatch.engine.entity import Entity
from oddwatch.engine.intake import Intake, Piece
from oddwatch.engine.refits import TASK_ENTITIES, Refits

STEP_ROWS = 8_192
LIVE_ROWS = 200  # with more than this waiting, an entity is catching up


def to_score(entities: Sequence[Entity], intake: Intake) -> list[tuple[Entity, Piece]]:
    """Each entity with its rows, less those that are left out. The entities keep those."""
    work = []
    for entity, piece in zip(entities, intake.pieces.values(), strict=True):
        left_out = None if intake.left_out is None else intake.left_out[piece.order]
        if entity.stream.seen < FIRST_ROWS:
            left_out = _or_empty_at_first(left_out, piece.rows.values, FIRST_ROWS - entity.stream.seen)
        if left_out is None or not left_out.any():
            work.append((entity, piece))
            continue
        entity.leave_out(piece.rows[left_out], piece.order[left_out])
        if not left_out.all():
            work.append((entity, piece.where(~left_out)))
    return work


def _or_empty_at_first(left_out: Bools | None, values: Floats, wanted: int) -> Bools:
    """Empty rows do not count towards the first model, which could not be fitted to them."""
    empty: Bools = np.isnan(values).min(axis=1, initial=True)
    left_out = np.zeros(len(empty), bool) if left_out is None else left_out
    return left_out | (empty & (np.cumsum(~empty & ~left_out) < wanted))


def score_batch(
    work: Sequence[tuple[Entity, Piece]],
    refits: Refits,
    catching_up: bool,
    progress: Callable[[int], None] = lambda rows: None,
    bands: bool = True,
) -> None:
    """Score the batch in rounds, each as far as an entity's next refit. Results go in `entity.stretches`.

    On live rows a due refit is queued and the old model goes on. An entity that is catching up waits for it.
    """
    # With few entities, first models are quick to fit. Waiting for them gives the next rows verdicts.
    unscored_rows = 1 if len(work) <= TASK_ENTITIES else LIVE_ROWS

    def must_wait(entity: Entity, left: int) -> bool:
        # An entity whose stored model is unusable always waits, so that its verdicts have no gap.
        behind = catching_up or left > (LIVE_ROWS if entity.stream.model else unscored_rows)
        return entity.lost_model or (behind and entity.refit_due)

    left = [(entity, piece.rows, piece.order) for entity, piece in work]
    while left:
        # This loops because an open incident may be old enough for the new model to accept, in another refit.
        while due := [entity for entity, _, order in left if must_wait(entity, len(order))]:
            refits.wait_for(due)
        steps, rest, finished = [], [], []
        for entity, rows, order in left:
            count = entity.rows_before_refit(rows[:STEP_ROWS]) if len(order) > 1 else 1
            if count < len(order):
                steps.append((entity, rows[:count], order[:count]))
                rest.append((entity, rows[count:], order[count:]))
            else:
                steps.append((entity, rows, order))
                finished.append(entity)
        verdicts = advance([entity.stream for entity, _, _ in steps], [rows for _, rows, _ in steps], bands)
        for (entity, rows, order), own in zip(steps, verdicts, strict=True):
            entity.record(rows, order, own)
        progress(sum([len(order) for _, _, order in steps]))
        if catching_up:
            refits.wait_for([entity for entity in finished if entity.refit_due])
        refits.queue_due(finished)
        left = rest
