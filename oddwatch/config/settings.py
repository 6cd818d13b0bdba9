"""The keys of the config file. The reference page is generated from the docstrings here."""

import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from oddwatch.addresses import split_address
from oddwatch.config.columns import ColumnUse
from oddwatch.config.expression import parse
from oddwatch.detect.policy import FeatureRule, Policy
from oddwatch.errors import suggest
from oddwatch.plugins import ConfigPath, Delay, Duration, Options
from oddwatch.plugins.source import Pivot

_POLICY = Policy()


def check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f'unknown time zone "{name}"; {suggest(name, available_timezones())}') from None
    return name


def _address(address: str) -> str:
    if address != "off":
        split_address(address)
    return address


def _web_url(url: str) -> str:
    if not re.match(r"https?://[^/\s]", url):
        raise ValueError("must start with http:// or https:// and a host")
    return url.rstrip("/")


def _secret_url(url: SecretStr) -> SecretStr:
    _web_url(url.get_secret_value())
    return url


def _expression(text: str) -> str:
    parse(text)
    return text


def _step(step: timedelta) -> timedelta:
    if not timedelta(milliseconds=1) <= step <= timedelta(days=366):
        raise ValueError("must be between 1ms and a year")
    return step


Sql = Annotated[str, AfterValidator(_expression)]
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class FeatureSettings(Options):
    direction: Literal["both", "up", "down"] = "both"
    """Which way the feature has to move to open an incident."""
    min_change: float = Field(0.0, ge=0, allow_inf_nan=False)
    """The smallest change worth a page, in the feature's own units."""


class PivotSettings(Options):
    names: str = Field(min_length=1)
    """The column that says which feature a line is about."""
    values: str = Field(min_length=1)
    """The column that holds its value."""


class MonitorSettings(Options):
    source: dict[str, Any]
    """The source's `type`, and its options."""
    poll: Duration | None = None
    """Time between reads. Each source has its own default."""
    notify: Names | None = None
    """The sinks to tell. By default, all of them."""
    notify_backlog: bool = False
    """Send every past incident by itself: those of the backlog, and those of a backfill."""
    by: Names = ()
    """Columns whose values tell entities apart. Each entity has its own model and incidents."""
    max_entities: int = Field(20_000, ge=1)
    """Rows of further entities are kept as bad rows, and the sinks are told."""
    label: str | None = None
    """A column that names each row's operating regime."""
    pivot: PivotSettings | None = None
    """Reads a long table, which has a line for each value."""
    every: Annotated[Duration, AfterValidator(_step)] | None = None
    """Puts readings on a grid with this step. A sensor that does not report holds its value."""
    derive: dict[Annotated[str, Field(min_length=1, max_length=500)], Sql] = Field(default_factory=dict)
    """Further features, by name, as SQL expressions such as `errors / requests`."""
    only_when: Sql | None = None
    """A SQL condition, such as `state = 'RUN'`. Other rows are stored, but not scored or learnt from."""
    settle: Delay = timedelta(0)
    """How long rows are still left out after `only_when` has become true."""
    only: Names = ()
    """The features to keep, as names or globs. By default, all."""
    ignore: Names = ()
    """Columns to leave out, as names or globs. They are not stored."""
    counters: Names = ()
    """Features that only count up, as names or globs. Their rate is what is watched."""
    timezone: Annotated[str, AfterValidator(check_timezone)] = "UTC"
    """The local clock. It reads times without an offset, and places daily and weekly habits."""
    refit: Duration = timedelta(seconds=_POLICY.refit)
    """Time between refits, by the rows' clock. They come sooner while the data is young."""
    window: Duration = timedelta(seconds=_POLICY.window)
    """How far back a refit looks."""
    false_alarm_rate: float = Field(_POLICY.false_alarm_rate, gt=0, lt=0.5)
    """The share of normal rows that lie outside the envelope."""
    false_incident_every: Duration = timedelta(seconds=_POLICY.false_incident_every)
    """A ceiling: at most one false incident in this time, for each entity."""
    alert_on: Literal["incidents", "rows"] = "incidents"
    """With "rows", every row outside the envelope opens an incident or keeps one open."""
    selection: Literal["rule", "likelihood"] = _POLICY.selection
    """How the kernel's width and ridge are chosen."""
    features: dict[str, FeatureSettings] = Field(default_factory=dict)
    """By feature: which changes are worth a page."""
    silence: Duration | None = None
    """How long without rows opens an incident. By default it follows the source's usual gaps."""
    alert_on_silence: bool = True
    """Turn this off where rows, or entities, come and go as they please."""
    timeout: Duration = timedelta(minutes=2)
    """How long one read may take before the source counts as hung, and is started afresh."""

    @model_validator(mode="after")
    def _one_role_each(self) -> Self:
        roles = [*set(self.by), *set(self.ignore), *set(self.counters), *filter(None, [self.label])]
        if twice := [name for name in roles if roles.count(name) > 1]:
            raise ValueError(f'"{twice[0]}" can be in only one of by, label, ignore and counters')
        if self.pivot and len({self.pivot.names, self.pivot.values} - {*self.by, self.label}) < 2:
            raise ValueError("pivot's two columns must differ, and cannot be in by or label")
        if derived := self.derive.keys() & set(self.by):
            raise ValueError(f'"{min(derived)}" is in by, which is read before derive')
        if self.settle and not self.only_when:
            raise ValueError("settle needs only_when")
        return self

    @cached_property
    def columns(self) -> ColumnUse:
        return ColumnUse(
            by=self.by,
            label=self.label,
            pivot=Pivot(self.pivot.names, self.pivot.values) if self.pivot else None,
            derive=self.derive,
            only_when=self.only_when,
            only=self.only,
            ignore=self.ignore,
            times=[self.source.get("time"), self.source.get("order_by")],
        )

    def policy(self) -> Policy:
        return Policy(
            stops=bool(self.only_when),
            false_alarm_rate=self.false_alarm_rate,
            false_incident_every=self.false_incident_every.total_seconds(),
            alert_on=self.alert_on,
            refit=self.refit.total_seconds(),
            window=self.window.total_seconds(),
            timezone=self.timezone,
            counters=self.counters,
            features={name: FeatureRule(**dict(rule)) for name, rule in self.features.items()},
            selection=self.selection,
        )


class Settings(Options):
    store: str = "sqlite:///oddwatch.db"
    """SQLite or PostgreSQL, as an SQLAlchemy URL. A relative path starts at the config's folder."""
    listen: Annotated[str, AfterValidator(_address)] = "127.0.0.1:8650"
    """Where the dashboard, the API and pushed rows are served, or "off"."""
    token: SecretStr | None = Field(None, min_length=16)
    """What every request must then carry. Needed to listen beyond loopback."""
    public_url: Annotated[str, AfterValidator(_web_url)] | None = None
    """The dashboard's address as its readers reach it. Notifications link to it."""
    plugins: ConfigPath | None = None
    """A folder of plugins, one Python file each."""
    retention: Duration = timedelta(days=90)
    """How long rows are kept, from when they were stored. The window is always kept."""
    heartbeat: Annotated[SecretStr, AfterValidator(_secret_url)] | None = None
    """A URL that is fetched every minute while the daemon is healthy."""
    dask: str | None = None
    """The address of a Dask scheduler, to run refits on instead of the local pool."""
    log_format: Literal["plain", "json"] = "plain"
    """How log lines are written to standard error."""
    monitors: dict[str, MonitorSettings] = Field(default_factory=dict)
    """The monitors, by name."""
    sinks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """By name: each sink's `type`, and its options. With none, notifications go to the log."""
