"""Sets of names that may be given as globs."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator, Set
from functools import lru_cache

REMEMBERED = 100_000


class Patterns(Set[str]):
    """Holds each of the names as it is written, and what it matches as a glob, unless that is `spared`."""

    def __init__(self, patterns: Iterable[str], spared: Callable[[str], bool] | None = None) -> None:
        self._exact = frozenset(patterns)
        self._globs = re.compile("|".join(map(fnmatch.translate, self._exact)) or "(?!)")
        self._spared = spared
        self._known: dict[object, bool] = {}

    def __contains__(self, name: object) -> bool:
        if (found := self._known.get(name)) is None:
            if len(self._known) >= REMEMBERED:
                self._known = {}
            found = self._known[name] = name in self._exact or (isinstance(name, str) and self._fits(name))
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(self._exact)

    def __len__(self) -> int:
        return len(self._exact)

    def __hash__(self) -> int:
        return hash(self._exact)

    @classmethod
    def _from_iterable(cls, names: Iterable[object]) -> frozenset[object]:  # type: ignore[override]
        return frozenset(names)

    def may_hold(self, start: str) -> bool:
        """Whether it holds any name that starts so."""
        heads = (one[:end] for one in self._exact for end in range(1, len(one) + 1))
        return any(start == head or fnmatch.fnmatchcase(start, head) for head in heads)

    def _fits(self, name: str) -> bool:
        return self._globs.match(name) is not None and not (self._spared and self._spared(name))


def is_glob(name: str) -> bool:
    return not {"*", "?", "["}.isdisjoint(name)


def untagged(feature: str) -> str:
    """`disk` for `disk{mount=/var}`."""
    return feature.partition("{")[0]


@lru_cache(REMEMBERED)
def short_names(feature: str) -> frozenset[str]:
    """What a setting may call a feature: `heat` for `heat{line=1}` and `value{topic=p1/heat}`."""
    name, brace, tags = feature.partition("{") if isinstance(feature, str) else ("", "", "")
    if name == "value" and brace:
        return frozenset(re.findall(r"[=/]([^=/,{}]+)[,}]", tags))
    return frozenset([name] if brace else [])
