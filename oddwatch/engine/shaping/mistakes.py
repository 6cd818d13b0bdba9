"""Notices settings that do not fit the rows, since a misspelt name would silently do nothing."""

import numpy as np

from oddwatch.config.expression import parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.engine.intake import Intake
from oddwatch.engine.join import MAX_FEATURES
from oddwatch.engine.shaping.cells import find
from oddwatch.engine.shaping.interleaving import interleaving
from oddwatch.engine.tables import Tables
from oddwatch.errors import suggest
from oddwatch.plugins.formats.chunk import no_column
from oddwatch.plugins.patterns import Patterns, short_names, untagged

SAMPLE_ROWS = 200  # small batches are gathered up to this, to look for several series in them


class Mistakes:
    def __init__(self, settings: MonitorSettings) -> None:
        self._settings = settings
        self._unmet = sorted(settings.columns.inputs)  # names that no row has had
        self._names: dict[str, None] = {}  # those that rows have had meanwhile
        self._sample = Tables([], 0)
        self._kept_any = not settings.only

    def misfit(self, rows: Tables, more: bool) -> str | None:
        """Why a source's rows would be merged or lost under these settings."""
        sample = rows
        if 0 < len(rows) < SAMPLE_ROWS and len(self._sample) < SAMPLE_ROWS:
            sample = self._sample = Tables.joined([self._sample, rows])
        return interleaving(sample, self._settings) or self._nothing_kept(rows, more)

    def note_names(self, rows: Tables) -> None:
        """Note the columns that the expressions get."""
        for _, columns in rows.parts if self._unmet else ():
            self._unmet = [name for name in self._unmet if not find(columns, name)]
            if len(self._names) < MAX_FEATURES:
                self._names |= dict.fromkeys(map(str, (*columns.names, *columns.texts)))

    def _unknown_names(self, key: str) -> list[str]:
        """A message for each name in `derive` or `only_when` that no row has had."""
        texts = self._settings.derive.values() if key == "derive" else [self._settings.only_when]
        named = {name for text in texts if text for name in parse(text).names}
        return [f"{key}: {self._why_unknown(name)}" for name in self._unmet if name in named]

    def unknown_state(self, all_seen: bool) -> str | None:
        """Why `only_when` cannot be right. Unless all names have been seen, one must look misspelt."""
        return next(
            (why for why in self._unknown_names("only_when") if all_seen or "did you mean" in why), None
        )

    def unknown(self, intake: Intake) -> list[str]:
        """A message for each name in the settings that the rows lack."""
        settings, names = self._settings, {name for one in intake.pieces.values() for name in one.rows.names}
        names |= {short for name in names for short in (untagged(name), *short_names(name))}
        globs = [(key, name) for key in ("only", "counters") for name in getattr(settings, key)]
        absent = [(key, name) for key, name in globs if Patterns([name]).isdisjoint(names)]
        absent += [("features", name) for name in settings.features if name not in names]
        return [
            *self._unknown_names("derive"),
            *self._unknown_names("only_when"),
            *(f'{key}: the rows have no feature "{name}"; {suggest(name, names)}' for key, name in absent),
        ]

    def warnings(self, intake: Intake) -> list[str]:
        return list(dict.fromkeys(filter(None, [intake.misfit, *self.unknown(intake), *self.hints(intake)])))

    def hints(self, intake: Intake) -> list[str]:
        if self._settings.pivot and not self._settings.every:
            filled = [np.isfinite(one.rows.values).mean() for one in intake.pieces.values() if one.rows.names]
            if filled and np.median(filled) <= 0.5:
                return ["pivot: the series differ in their times, so most cells are empty; set `every`"]
        return []

    def _nothing_kept(self, rows: Tables, more: bool) -> str | None:
        if self._kept_any or not len(rows):
            return None
        pivot, names = self._settings.pivot, [name for _, columns in rows.parts for name in columns.names]
        names = list(dict.fromkeys(filter(None, rows.text(pivot.names) if pivot else names)))
        self._kept_any = any(map(self._settings.columns.watches, [*names, *self._settings.derive]))
        if self._kept_any or (pivot and more):
            return None
        return f"only: {no_column(self._settings.only[0], map(str, names))}"

    def _why_unknown(self, name: str) -> str:
        if alike := [full for full in self._names if name in short_names(full)]:
            return f'"{name}" stands for several columns; name one in double quotes, as in "{alike[0]}"'
        return f"{no_column(name, self._names)} (text goes in single quotes)"
