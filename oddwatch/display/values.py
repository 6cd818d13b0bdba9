"""Numbers, times and lists of features, as a person reads them."""

from collections.abc import Sequence
from datetime import UTC, datetime

_LARGE = {"P": 1e15, "T": 1e12, "G": 1e9, "M": 1e6, "k": 1e3}
_WORDS = {"trillion": 1e12, "billion": 1e9, "million": 1e6}
_MULTIPLES: dict[str, dict[str, float]] = {
    "s": {"": 1, "m": 1e-3, "\u00b5": 1e-6},
    **dict.fromkeys(["B", "B/s", "bit", "bit/s", "W", "Wh", "J", "Hz"], _LARGE),
}


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(' ', 'seconds')} UTC"


def number(value: float | None) -> str:
    """Short, for a person to read."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 9_999 <= abs(value) < 1e12 else f"{value:z,.4g}"


def quantity(value: float | None, unit: str | None = None, digits: int | None = None) -> str:
    """As in "1.2 GB", "35%" or "8.1 million/s". Without `digits`, it has those that `number` gives."""
    if value is None:
        return "-"
    size, ending = multiple(abs(value), unit or "")
    return (f"{value / size:z,.{digits}g}" if digits else number(value / size)) + ending


def told_apart(seen: float | None, expected: float | None, unit: str | None = None) -> tuple[str, str]:
    first, second = all_told_apart([seen, expected], unit)
    return first, second


def all_told_apart(values: Sequence[float | None], unit: str | None = None) -> list[str]:
    """As `quantity` gives them, with as many more digits as it takes to tell the first from the others."""
    for digits in (None, *range(5, 18)):
        texts = [quantity(value, unit, digits) for value in values]
        if texts.count(texts[0]) == values.count(values[0]):
            break
    return texts


def band_in_words(seen: float | None, *band: float | None, unit: str | None) -> tuple[str, str, str]:
    """The reading, and from expected, low and high, the expected value and the range."""
    seen_text, expected, low, high = all_told_apart([seen, *band], unit)
    if low == high:
        low, high = told_apart(band[1], band[2], unit)
    return seen_text, expected, f"{low} to {high}"


def long_run(level: float | None, unit: str | None) -> str:
    """To follow a usual range, which would otherwise make the bottom of a slide look healthy."""
    return "" if level is None else f" just then, but about {quantity(level, unit)} in the long run"


def multiple(value: float, unit: str) -> tuple[float, str]:
    """The multiple of a unit in which this value is short, and what then follows the number."""
    ending = unit if unit[:1] in ("", "%", "/") else f" {unit}"
    if unit in _MULTIPLES:
        endings = {f" {prefix}{unit}": size for prefix, size in _MULTIPLES[unit].items()}
    else:
        endings = {f" {word}{ending}": size for word, size in _WORDS.items()}
    fitting = ((size, text) for text, size in endings.items() if size <= value < 1e6 * size)
    return next(fitting, (1, ending))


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
