"""Finds what a config still has to do to rows that are stored, and so are shaped already."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

from oddwatch.config.expression import parse
from oddwatch.config.settings import MonitorSettings
from oddwatch.config.shaping import Shaping
from oddwatch.errors import OddwatchError, suggest
from oddwatch.plugins.patterns import Patterns, is_glob, short_names
from oddwatch.store.read.backtest import StoredMonitor


class NeedsSource(OddwatchError):
    """The stored rows lack what these settings need. The message says what."""


def stored_shaping(stored: StoredMonitor, settings: MonitorSettings) -> Shaping:
    """As it was recorded. Failing that, these settings, except where the rows plainly had others."""
    if stored.shaping is None:
        done = Shaping.of(settings)
        absent = {name for name in settings.derive if settings.columns.watches(name)} - stored.features
        done.derive = tuple(one for one in done.derive if one[0] not in absent - {settings.label})
    else:
        done = Shaping.model_validate(stored.shaping)
    keys = [tuple(sorted(entity.labels)) for entity in stored.entities]
    done.by = done.by if done.by in keys else keys[-1]  # a new `by` may have had no rows yet
    return done


def remaining_settings(stored: StoredMonitor, done: Shaping, settings: MonitorSettings) -> MonitorSettings:
    """The settings that turn an entity's rows, shaped as in `done`, into those that `settings` would give."""
    wanted = Shaping.of(settings)
    for key in ("by", "pivot", "every"):
        if getattr(done, key) != getattr(wanted, key):
            raise NeedsSource(f"they were stored under another `{key}`")
    for key in done.grid:
        if done.grid[key] != wanted.grid[key]:
            raise NeedsSource(f"`every` made them under another `{key}`")
    limits = done.max_entities, wanted.max_entities
    if len(set(limits)) > 1 and min(limits) <= len(stored.entities):
        raise NeedsSource("they were stored under another `max_entities`")

    # An expression may read those before it, so all that follow a change are worked out again.
    same = max(n for n in range(len(done.derive) + 1) if done.derive[:n] == wanted.derive[:n])
    undone, derive = dict(done.derive[same:]), dict(wanted.derive[same:])
    known = stored.features - undone.keys()
    for name, text in undone.items():
        if name in parse(text).names:
            raise NeedsSource(f'`derive` has replaced their column "{name}"')
    for name, text in derive.items():
        _require("derive", parse(text).names, known)
        known.add(name)
    changed = undone.keys() | derive.keys()

    if done.only_when:
        differs = (done.only_when, done.settle) != (wanted.only_when, wanted.settle)
        if differs or not changed.isdisjoint(parse(done.only_when).names):
            raise NeedsSource("they were picked by another `only_when` or `settle`")
    elif wanted.only_when:
        _require("only_when", parse(wanted.only_when).names, known)
    if done.label:
        dropped = not wanted.label and done.label in settings.columns.ignored
        if (done.label != wanted.label and not dropped) or done.label in changed:
            raise NeedsSource("they were stored under another `label`")
    elif wanted.label:
        _require("label", [wanted.label], known)
    _check_nothing_returns(done, wanted, derive)
    if wanted.only and not any(map(settings.columns.watches, known)):
        raise NeedsSource(f"`only` keeps none of their features ({suggest(wanted.only[0], known)})")

    rest: dict[str, Any] = {key: getattr(settings, key) for key in MonitorSettings.model_fields}
    rest |= {"by": (), "pivot": None, "every": None, "derive": derive}
    rest["ignore"] = (*settings.ignore, *(undone.keys() - derive.keys()))
    if done.only_when:
        rest |= {"only_when": None, "settle": timedelta(0)}
    return MonitorSettings.model_construct(**rest)


def _require(key: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(names):
        if name not in known and not any(name in short_names(feature) for feature in known):
            raise NeedsSource(f'`{key}` reads "{name}", which is not among their features')


def _check_nothing_returns(done: Shaping, wanted: Shaping, derived: Collection[str]) -> None:
    """`only` and `ignore` can drop further features, but cannot bring one back."""
    for name in _beyond(done.ignore, wanted.ignore):
        raise NeedsSource(f'`ignore` left "{name}" out of them')
    for name in _beyond(wanted.only or ["*"], done.only or ["*"]):
        if name not in derived:
            raise NeedsSource("a narrower `only` left features out of them")


def _beyond(names: Iterable[str], others: Collection[str]) -> list[str]:
    """Those of the names and globs that may match something that the others do not."""
    matched = Patterns(others)
    beyond = [name for name in names if name not in others and (is_glob(name) or name not in matched)]
    return [] if "*" in others else beyond
