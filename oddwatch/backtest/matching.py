"""Finds which incidents of two lists are about the same event."""

from collections.abc import Collection, Sequence
from math import inf

from oddwatch.clock import to_micros
from oddwatch.records import Incident


def span_of(incident: Incident) -> tuple[int, float]:
    return to_micros(incident.start), to_micros(incident.end) if incident.end else inf


def match(ours: Sequence[Incident], theirs: Sequence[Incident]) -> dict[int, Incident]:
    """For the id of each of ours, one of theirs of its kind and entity that overlaps it, if one is left.

    Each is matched once, so that an event which pages twice counts twice. The closest starts go first.
    """
    found: dict[int, Incident] = {}
    taken: set[int] = set()
    pairs = [
        pair
        for keys in {frozenset(one.entity) for one in ours}
        for pair in _overlapping([one for one in ours if one.entity.keys() == keys], theirs)
    ]
    for one, other in sorted(pairs, key=lambda pair: _distance(*pair)):
        if one.id not in found and other.id not in taken:
            found[one.id] = other
            taken.add(other.id)
    return found


def _distance(one: Incident, other: Incident) -> tuple[float, bool, int, int]:
    apart = abs((one.start - other.start).total_seconds())
    return apart, one.features[:1] != other.features[:1], one.id, other.id


def _overlapping(ours: Sequence[Incident], theirs: Sequence[Incident]) -> list[tuple[Incident, Incident]]:
    """Where the two lists differ in `by`, entities are compared on the columns that both have."""
    common = sorted(ours[0].entity.keys() & theirs[0].entity.keys()) if theirs else []
    pairs: list[tuple[Incident, Incident]] = []
    going: dict[tuple[int, tuple[str, ...]], list[Incident]] = {}  # by list, kind and entity
    both = [(side, one) for side, some in enumerate((ours, theirs)) for one in some]
    for side, one in sorted(both, key=lambda found: found[1].start):
        key = _key(one, common)
        others = [each for each in going.get((1 - side, key), ()) if not each.end or each.end >= one.start]
        pairs += [(other, one) if side else (one, other) for other in others]
        going[1 - side, key] = others
        going.setdefault((side, key), []).append(one)
    return pairs


def _key(incident: Incident, columns: Collection[str]) -> tuple[str, ...]:
    return incident.kind, *(incident.entity[column] for column in columns)
