"""Numbers, times and lists of features, as a person reads them."""

from collections.abc import Sequence
from datetime import UTC, datetime


def when(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(' ', 'seconds')} UTC"


def number(value: float | None) -> str:
    """Short, for a person to read."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 9_999 <= abs(value) < 1e12 else f"{value:z,.4g}"


def told_apart(seen: float | None, expected: float | None) -> tuple[str, str]:
    """Both as `number` gives them, or with as many more digits as it takes to see that they differ."""
    texts = number(seen), number(expected)
    for digits in range(5, 18):
        if texts[0] != texts[1] or seen == expected:
            break
        texts = f"{seen:,.{digits}g}", f"{expected:,.{digits}g}"
    return texts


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
