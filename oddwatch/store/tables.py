"""The tables. Every time is an integer: microseconds since 1970, UTC.

Columns named `..._at` hold the daemon's clock; other times hold the rows' clock.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
    }
)

_Id = BigInteger().with_variant(Integer, "sqlite")
_Json = JSON(none_as_null=True)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def _count(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def _key(name: str) -> Column[Any]:
    return Column(name, BigInteger, primary_key=True, autoincrement=False)


def _flag(name: str) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=text("false"))


identity = Table(
    "identity",
    metadata,
    Column("uuid", Text, primary_key=True),  # keeps notification ids apart between stores
    _count("last_incident"),  # a sequence would leave gaps after a crash
)

daemons = Table(
    "daemons",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("monitors", _Json, nullable=False),  # the names in its config
    Column("expires_at", BigInteger, nullable=False),  # when its leases lapse, by the store's clock
    Column("error", Text),  # why it cannot store its batches
)

monitors = Table(
    "monitors",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("name", Text, nullable=False),
    Column("first_run_at", BigInteger, nullable=False),
    Column("owner", Text),  # the daemon that holds the lease
    Column("home", Text),  # the config that ran it last
    _count("commits"),  # a commit fails unless this and `owner` are what the daemon expects
    Column("batch", Text),  # marks the last stored batch, in case its commit went unanswered
    Column("cursor", _Json),  # {"type": the source's, "value": its cursor}
    Column("polled_at", BigInteger),
    Column("error", Text),
    Column("text_columns", _Json),
    Column("declared", _Json),  # the units and counters that its source has named
    Column("swept", _Json),  # retention's last pass: its settings, and the clock's jumps
    _count("bad_rows"),
    Column("refusals", _Json),  # counts of refused rows, to tell a lasting problem from a stray bad row
    _flag("past_backlog"),  # it has read all that was waiting when it first ran
    UniqueConstraint("name", name="monitors_one_per_name"),
)

entities = Table(
    "entities",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("monitor_id", _Id, ForeignKey("monitors.id"), nullable=False),
    Column("name", Text, nullable=False),  # "host=web1,disk=sda"; empty without `by`
    Column("labels", _Json, nullable=False),
    _flag("gone"),
    _count("row_count"),
    _count("left_out"),  # further rows, which are stored but not scored
    Column("model_id", BigInteger),
    Column("last_time", BigInteger),
    Column("last_chi2", Double),
    Column("last_p_value", Double),
    Column("stored_at", BigInteger),
    Column("warm_up", Double, nullable=False, server_default="0"),
    Column("health", _Json),
    Column("rhythm", _Json),  # its usual gaps between rows: `Gaps` in engine/gaps.py
    Column("state", LargeBinary),  # `Stream.dump()`
    Column("taught", _Json),  # which feedback its model has taken in
    Column("refit_errors", _Json),  # the last few, since a refit worked
    UniqueConstraint("monitor_id", "name", name="entities_one_per_name"),
)

# What shaping remembers of an entity, which may have no row yet: `Remembered` in engine/shaping/memory.py.
shaping = Table(
    "shaping",
    metadata,
    _key("monitor_id"),
    Column("entity", Text, primary_key=True),
    Column("state", LargeBinary, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("entity_id", _Id, ForeignKey("entities.id"), nullable=False, index=True),
    Column("stored_at", BigInteger, nullable=False),
    Column("window_start", BigInteger, nullable=False),
    Column("window_end", BigInteger, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("chi2_limit", Double, nullable=False),
    Column("seconds", Double, nullable=False),  # how long the refit took
    Column("summary", _Json, nullable=False),
    Column("arrays", LargeBinary, nullable=False),  # holds its own format version
    Column("page_at", Double),  # none for the models of 0.1.0
    # For the `verdicts` view. In the table, SQLite reaches `page_at` only by walking through `arrays`.
    Index("models_limits", "id", "chi2_limit", "page_at"),
    sqlite_autoincrement=True,
)

# No foreign keys: checking them would cost more than the insert.
rows = Table(
    "rows",
    metadata,
    _key("entity_id"),
    # In order of arrival, from 0. Rows that were left out count up from far below 0, so no window has them.
    _key("position"),
    Column("time", BigInteger, nullable=False),
    Column("stored_at", BigInteger, nullable=False),
    Column("model_id", BigInteger),
    Column("chi2", Double),
    Column("p_value", Double),
    Column("anomaly", Boolean, nullable=False),
    Column("incident_id", BigInteger),
    Column("blamed", _Json),
    Column("label", Text),
    Column("cells", _Json, nullable=False),  # an array of its values, with null for an empty cell
    Index(None, "entity_id", "time", "position"),
)

# What the cells of an entity's rows are called, from a position on until the next such line.
feature_names = Table(
    "feature_names",
    metadata,
    _key("entity_id"),
    _key("first_position"),
    Column("names", _Json, nullable=False),
)

# The oddest row in each stretch of time, at several widths, so that a long timeline is quick.
peaks = Table(
    "peaks",
    metadata,
    _key("entity_id"),
    _key("width"),
    _key("bucket"),  # time // width
    Column("time", BigInteger, nullable=False),
    Column("chi2", Double, nullable=False),
    sqlite_with_rowid=False,
)

# The bands of rows, as series/codes.py packs them: row by row at first, and by blocks once those are full.
band_rows = Table(
    "band_rows",
    metadata,
    _key("entity_id"),
    _key("position"),
    Column("codes", LargeBinary, nullable=False),
)
band_blocks = Table(
    "band_blocks",
    metadata,
    _key("entity_id"),
    _key("block"),  # see store/blocks.py
    Column("codes", LargeBinary, nullable=False),
)

# Each feature's lowest, highest and oddest reading in blocks of several sizes, so that a long chart is quick.
extremes = Table(
    "extremes",
    metadata,
    _key("entity_id"),
    _key("size"),
    _key("block"),
    Column("first_time", BigInteger, nullable=False),
    Column("last_time", BigInteger, nullable=False),
    Column("cells", LargeBinary, nullable=False),
)

# Each feature's latest reading, under the entity's latest feature names: see store/write/latest.py.
latest = Table(
    "latest",
    metadata,
    Column("entity_id", _Id, primary_key=True, autoincrement=False),
    Column("numbers", LargeBinary, nullable=False),
)

bad_rows = Table(
    "bad_rows",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("monitor_id", _Id, ForeignKey("monitors.id"), nullable=False, index=True),
    Column("stored_at", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("text", Text, nullable=False),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", _Id, primary_key=True, autoincrement=False),
    Column("monitor_id", _Id, ForeignKey("monitors.id"), nullable=False),
    Column("entity_id", _Id, ForeignKey("entities.id")),  # none where it is the whole monitor's
    Column("kind", Text, nullable=False),
    Column("number", Integer),  # among its entity's of the kinds anomaly and missing, from 1
    Column("start_time", BigInteger, nullable=False),
    Column("end_time", BigInteger),
    Column("reason", Text),
    Column("first_position", BigInteger),  # its rows are [first_position, end_position)
    Column("end_position", BigInteger),
    Column("model_id", BigInteger),
    Column("chi2", Double),
    Column("p_value", Double),
    Column("detail", Text),
    Column("looks_like", Text),
    Column("excused_by", BigInteger),  # the feedback that keeps it from paging
    Column("stored_at", BigInteger, nullable=False),
    Column("told", Text, nullable=False, server_default="nothing"),  # which events were queued
    CheckConstraint("kind IN ('anomaly', 'missing', 'silence', 'broken')", name="incidents_known_kind"),
    CheckConstraint("told IN ('nothing', 'opening', 'all')", name="incidents_known_told"),
    CheckConstraint("(end_time IS NULL) = (reason IS NULL)", name="incidents_end_has_reason"),
    Index(None, "start_time", "id"),
    Index(None, "entity_id", "start_time"),
    Index(None, "monitor_id", "start_time", "id"),
    Index(None, "end_time"),
    _partial(
        "incidents_one_open",
        "entity_id",
        "kind",
        where="end_time IS NULL AND kind NOT IN ('anomaly', 'missing')",
        unique=True,
    ),
    # NULLs all differ in the index above, so it does not hold for incidents without an entity.
    _partial(
        "incidents_one_open_per_monitor",
        "monitor_id",
        "kind",
        where="end_time IS NULL AND entity_id IS NULL",
        unique=True,
    ),
    _partial("incidents_untold", "monitor_id", where="told <> 'all'"),
)

blame = Table(
    "blame",
    metadata,
    Column("incident_id", _Id, ForeignKey("incidents.id"), primary_key=True),
    Column("rank", Integer, primary_key=True, autoincrement=False),  # 1 is the most blamed
    Column("feature", Text, nullable=False, index=True),
    Column("seen", Double),
    Column("expected", Double),
    Column("share", Double, nullable=False),
    Column("low", Double),  # the usual range
    Column("high", Double),
    Column("time", BigInteger),  # of the row that these numbers are from
    Column("unit", Text),
    _flag("frozen"),
    Column("long_run", Double),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("incident_id", _Id, ForeignKey("incidents.id"), nullable=False),
    Column("sink", Text, nullable=False),
    Column("event", Text, nullable=False),
    Column("state", Text, nullable=False, server_default="waiting"),
    Column("notification", Text),  # set before the first attempt; entries sent together share it
    Column("key", Text),  # shared by an opening and its resolutions
    _count("attempts"),
    Column("error", Text),
    Column("stored_at", BigInteger, nullable=False),
    Column("tried_at", BigInteger),
    _flag("summary"),  # its incident ended long ago, and is sent in one message with others like it
    CheckConstraint("event IN ('opened', 'resolved')", name="outbox_known_event"),
    CheckConstraint("state IN ('waiting', 'sent', 'refused')", name="outbox_known_state"),
    UniqueConstraint("incident_id", "sink", "event", name="outbox_once"),
    Index(None, "key"),
    _partial("outbox_waiting", "sink", "id", where="state = 'waiting'"),
    _partial("outbox_refused", "sink", "tried_at", where="state = 'refused'"),
)

feedback = Table(
    "feedback",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("monitor_id", _Id, ForeignKey("monitors.id"), nullable=False, index=True),
    Column("entity_id", _Id, ForeignKey("entities.id")),  # none where it is for the whole monitor
    Column("kind", Text, nullable=False),
    Column("incident_id", _Id, ForeignKey("incidents.id"), index=True),  # false_alarm, real
    Column("name", Text),  # real
    Column("time", BigInteger),  # new_normal: from when; silence, rollback: until when
    Column("last_incident", BigInteger),  # new_normal: the newest incident when it was given
    Column("model_id", _Id, ForeignKey("models.id")),  # rollback
    Column("stored_at", BigInteger, nullable=False),
    Column("undone_at", BigInteger),
    # What an undo brings back: {"feedback": the judgement before, "alike": incidents that had its name}
    Column("replaced", _Json),
    CheckConstraint(
        "kind IN ('false_alarm', 'real', 'new_normal', 'silence', 'rollback')", name="feedback_known_kind"
    ),
)
