"""Numbers, times and lists of features, as a person reads them."""

from collections.abc import Sequence
from datetime import UTC, datetime

_LARGE = {"T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}
_MULTIPLES: dict[str, dict[str, float]] = {
    "B": {"Ti": 2**40, "Gi": 2**30, "Mi": 2**20, "Ki": 2**10},
    "s": {"": 1, "m": 1e-3, "\u00b5": 1e-6},
    **dict.fromkeys(["W", "Wh", "Hz", "bit/s"], _LARGE),
}


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(' ', 'seconds')} UTC"


def number(value: float | None) -> str:
    """Short, for a person to read."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 9_999 <= abs(value) < 1e12 else f"{value:z,.4g}"


def told_apart(seen: float | None, expected: float | None, unit: str | None = None) -> tuple[str, str]:
    """Both as `number` gives them, or with as many more digits as it takes to see that they differ."""
    size, unit = _multiple(max(abs(seen or 0), abs(expected or 0)), unit or "")
    seen, expected = seen and seen / size, expected and expected / size
    texts = number(seen), number(expected)
    for digits in range(5, 18):
        if texts[0] != texts[1] or seen == expected:
            break
        texts = f"{seen:,.{digits}g}", f"{expected:,.{digits}g}"
    ending = unit if unit[:1] in ("", "%", "/") else f" {unit}"
    return texts[0] + ending * (seen is not None), texts[1] + ending * (expected is not None)


def _multiple(value: float, unit: str) -> tuple[float, str]:
    """The multiple of a unit in which this value is short, and its name."""
    sizes = _MULTIPLES.get("B" if unit == "B/s" else unit, {})
    prefix = next((prefix for prefix, size in sizes.items() if size <= value), "")
    return sizes.get(prefix, 1), prefix + unit


def odds(p_value: float) -> str:
    # The fitted tail is not accurate beyond one in a billion.
    return f"about 1 in {float(f'{1 / p_value:.1g}'):,.0f}" if p_value > 1e-9 else "under 1 in a billion"


def listed(features: Sequence[str]) -> str:
    """By name while that is short, and otherwise by count."""
    if len(features) == 1:
        return features[0]
    if 1 < len(features) <= 3 and sum(map(len, features)) <= 60:
        return f"{', '.join(features[:-1])} and {features[-1]}"
    return f"{len(features):,} features"


def stopped(features: Sequence[str]) -> str:
    return f"{listed(features)} {'has' if len(features) == 1 else 'have'} stopped arriving"
