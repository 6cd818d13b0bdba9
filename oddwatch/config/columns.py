"""Which columns a monitor's settings read, watch and drop."""

from collections.abc import Collection, Mapping

from oddwatch.config.expression import parse
from oddwatch.plugins.formats.times import time_key
from oddwatch.plugins.patterns import Patterns, short_names, untagged
from oddwatch.plugins.source import Pivot


class ColumnUse:
    def __init__(
        self,
        *,
        by: Collection[str],
        label: str | None,
        pivot: Pivot | None,
        derive: Mapping[str, str],
        only_when: str | None,
        only: Collection[str],
        ignore: Collection[str],
        times: Collection[object],
    ) -> None:
        """`times` are the source's options that name a column by which it dates or orders rows."""
        self.pivot = pivot
        self.text = frozenset(filter(None, (*by, label, pivot.names if pivot else None)))
        # What `only_when` and `label` read, and the source's columns that they and `derive` read.
        tested = parse(only_when).inputs if only_when else ()
        self.states = self.inputs = frozenset(filter(None, (label, *(one.name for one in tested))))
        self._codes = frozenset(filter(None, (label, *(one.name for one in tested if one.code))))
        for name, text in reversed(list(derive.items())):
            self.inputs = self.inputs - {name} | parse(text).names
        self.needed = self.text | self.inputs | set(pivot or ())
        self.ignored, self._only = Patterns(ignore), Patterns(only)

        def spared(name: str) -> bool:
            return name in self.needed or name in times or time_key([name]) is not None

        # What a source may drop. `ignore` comes last in shaping, so the earlier steps keep their columns.
        self.unread = Patterns(set(ignore) - self.needed, spared)

    def reads(self, feature: str) -> bool:
        """Whether an expression or `label` reads it."""
        return feature in self.inputs or not self.inputs.isdisjoint(short_names(feature))

    def is_code(self, feature: str) -> bool:
        """Whether it is a state whose numbers stand for something, as 2 may for running."""
        return bool(self._codes) and not self._codes.isdisjoint([feature, *short_names(feature)])

    def watches(self, feature: str) -> bool:
        """Whether `only` and `ignore` keep it."""
        if self.ignored and not self.ignored.isdisjoint([feature, *short_names(feature) & self.inputs]):
            return False
        return not self._only or not self._only.isdisjoint([feature, *short_names(feature)])

    def wants(self, feature: str) -> bool:
        return self.watches(feature) or self.reads(feature)

    def wants_some(self, name: str) -> bool:
        """As `wants`, for a feature whose tags are not known yet."""
        if self.wants(name) or any(untagged(one) == name for one in self.inputs):
            return True
        return name not in self.ignored and self._only.may_hold(name + "{")
