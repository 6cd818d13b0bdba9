import json
import re
from pathlib import Path
from urllib.parse import quote_plus

import pytest

from oddwatch.clock import format_duration, parse_duration
from oddwatch.config.file import ConfigError, store_url
from oddwatch.config.load import load_config
from oddwatch.config.reference import markdown
from oddwatch.config.secrets import Secrets
from oddwatch.plugins.registry import load_plugins

PUMP = '[monitors.pump]\nsource = { type = "file", path = "pump.csv" }\n'


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "my.toml").write_bytes(text.encode(encoding))
        return tmp_path / "my.toml"

    return write


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PUMP + 'pol = "1s"', 'monitors.pump.pol: unknown key; did you mean "poll"?'),
        (PUMP + "poll = 5", "monitors.pump.poll: expected a duration with its unit"),
        (PUMP + 'poll = "0s"', "monitors.pump.poll: must be longer than zero"),
        (PUMP + 'window = "999999999w"', "monitors.pump.window: must be under 100 years"),
        (PUMP + "poll = 5s", 'need straight quotes, as in poll = "5s"'),
        (PUMP + 'poll =\xa0"5s"', "no-break space (U+00A0)"),
        (PUMP + "poll = \u201c5s\u201d", "straight quotes"),
        (f"```toml\n{PUMP}```", "take out the ``` lines"),
        (PUMP.replace("file", "FILE"), 'did you mean "file"?'),
        (PUMP + "false_alarm_rate = 5", "monitors.pump.false_alarm_rate: should be less than 0.5"),
        (PUMP + 'timezone = "Europe/Berlim"', 'did you mean "Europe/Berlin"?'),
        (
            PUMP + 'notify = ["opps"]\n[sinks.ops]\ntype = "log"',
            'no sink is named "opps"; did you mean "ops"?',
        ),
        (PUMP + 'by = ["a"]\nignore = ["a"]', '"a" can be in only one of'),
        (PUMP + 'store = "sqlite:///x.db"', "monitors.pump.store: unknown key; it belongs at the top"),
        (
            PUMP + 'features.a = { directon = "up" }',
            'features.a.directon: unknown key; did you mean "direction"?',
        ),
        (
            PUMP.replace("file", "fiel"),
            'monitors.pump.source.type: unknown type "fiel"; did you mean "file"?',
        ),
        (PUMP.replace("path", "pth"), 'monitors.pump.source.pth: unknown key; did you mean "path"?'),
        (PUMP.replace("path", 'by = ["a"], path'), "source.by: unknown key; it belongs directly under"),
        (PUMP.replace("pump.csv", r"C:\data\pump.csv"), "single quotes"),
        (PUMP.replace("monitors", "monitor"), 'monitor: unknown key; did you mean "monitors"?'),
        (PUMP.replace("pump]", '"a/b"]'), "monitors.a/b: a name is"),
        (PUMP + '[sinks.ops]\nurl = "x"', "sinks.ops.type: is required; choose from"),
        (PUMP + '[sinks.ops]\ntype = "webhook"', "sinks.ops.url: is required"),
        (
            PUMP + '[sinks.ops]\ntype = "webhook"\nurl = "${NOT_SET}"',
            "sinks.ops.url: the environment variable NOT_SET",
        ),
        ('[monitors.pump]\nsource = "file"', "monitors.pump.source: expected a table"),
        ('store = "pump.db"\n' + PUMP, 'store: expected "sqlite:///FILE"'),
        ('store = "sqlite://data/pump.db"\n' + PUMP, 'store: expected "sqlite:///FILE"'),
        ('store = "sqlite:///~no-such-user/pump.db"\n' + PUMP, "store: Could not determine home"),
        ('store = "postgresql://me:p@ssword@db/odd"\n' + PUMP, "store: write an @ in the password as %40"),
        (PUMP.replace("pump.csv", "~no-such-user/a.csv"), "Could not determine home"),
        ('token = "${ODDWATCH_TOKEN:-none}"\n' + PUMP, "token: a variable is written ${NAME}"),
        ('heartbeat = "https://"\n' + PUMP, "heartbeat: must start with http:// or https:// and a host"),
        (PUMP + "max_entities = " + "9" * 5000, "is not valid TOML"),
        ('listen = "8650"\n' + PUMP, "listen: expected an address and a port"),
        ('listen = "0.0.0.0:8650"\n' + PUMP, "listen: an address beyond loopback needs a token"),
        ('plugins = "nowhere"\n' + PUMP, "is not a folder"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a" + ".a" * 900 + " = 1", "nested too deeply"),
        ("", "monitors: there are none"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_refused_with_the_file_the_key_and_the_fix(write, text, said):
    with pytest.raises(ConfigError) as refusal:
        load_config(write(text))
    assert said in str(refusal.value)
    assert "my.toml" in str(refusal.value)


def test_the_command_shows_every_mistake_and_no_traceback(project):
    project.watch_file('pol = "1s"\nwindow = 3')
    said = project.run("run", status=1).stderr
    assert "pump.pol" in said
    assert "pump.window" in said


def test_a_file_saved_on_windows_reads_the_same(write):
    plain = load_config(write(PUMP)).monitors
    assert load_config(write(PUMP.replace("\n", "\r\n"), "utf-8-sig")).monitors == plain
    with pytest.raises(ConfigError, match="save it as UTF-8"):
        load_config(write(PUMP, "utf-16"))


def test_relative_paths_start_at_the_config(write, tmp_path):
    config = load_config(write('store = "sqlite:///data/x.db"\n' + PUMP))
    assert config.store.database == str(tmp_path / "data" / "x.db")
    assert config.monitors["pump"].source.options.path == tmp_path / "pump.csv"


def test_without_notify_every_sink_is_told_and_without_sinks_the_log(write):
    assert load_config(write(PUMP)).monitors["pump"].sinks == ("log",)
    two = '[sinks.a]\ntype = "log"\n[sinks.b]\ntype = "log"'
    assert load_config(write(PUMP + two)).monitors["pump"].sinks == ("a", "b")


def test_a_sources_own_feature_rules_hold_unless_the_config_has_others(write):
    text = '[monitors.here]\nsource.type = "host"\nfeatures.cpu_percent.min_change = 3'
    rules = load_config(write(text)).monitors["here"].policy.features
    assert (rules["cpu_percent"].min_change, rules["load_1m"].direction) == (3, "up")


def test_variables_are_text_and_never_toml(write, monkeypatch):
    monkeypatch.setenv("NAME", 'a"\n${NAME}')
    settings = load_config(write(PUMP + 'ignore = ["${NAME}", "$${NAME}", "$x"]')).monitors["pump"].settings
    assert settings.ignore == ('a"\n${NAME}', "${NAME}", "$x")


@pytest.mark.parametrize("password", ["s3cret", "s3c@r/et", "s3c%40ret:#?"])
def test_a_password_from_a_variable_may_hold_any_character(write, monkeypatch, password):
    monkeypatch.setenv("PASSWORD", password)
    path = write('store = "postgresql://me:${PASSWORD}@db.invalid/odd"\n' + PUMP)
    for url in (load_config(path).store, store_url(path)):
        assert (url.password, url.host, url.drivername) == (password, "db.invalid", "postgresql+psycopg")


def test_secrets_are_hidden_wherever_they_turn_up(write, monkeypatch):
    monkeypatch.setenv("KEY", "from the environment")
    sink = '[sinks.ops]\ntype = "webhook"\nurl = "http://hook.invalid/T0/in-the-url"\nsecret = "${KEY}"'
    secrets = load_config(write('store = "postgresql://me:in-the-store@db/odd"\n' + PUMP + sink)).secrets
    text = "from%20the%20environment http://hook.invalid/T0/in-the-url in-the-store amqp://me:unknown@host"
    assert secrets.hide(text) == "${KEY} *** *** amqp://me:***@host"


@pytest.mark.parametrize("secret", ["ends-in-a-newline\n", "back\\slash's", 'a "quoted" pässword', "abc123"])
def test_a_secret_is_hidden_however_an_error_spells_it(secret):
    secrets = Secrets()
    secrets.add(secret)
    for spell in (str, str.strip, repr, json.dumps, quote_plus, lambda text: repr(text.encode())):
        hidden = secrets.hide(f"key%3D{spell(secret)} was refused")
        assert re.fullmatch(r"key%3D(b?['\"])?\*\*\*['\"]? was refused", hidden)


def test_masking_leaves_ordinary_text_alone():
    secrets = Secrets()
    for secret, mask in (
        ("8650", "${PORT}"),
        ("postgres", "***"),
        ("long-enough", "${TEAM_KEY}"),
        ("TEAM", "***"),
    ):
        secrets.add(secret, mask)
    text = 'postgresql took 1718650000 {"url":"http://host:80","mail":"a@b"}'
    assert secrets.hide(f"{text} :8650 xlong-enoughx") == text + " :${PORT} x${TEAM_KEY}x"


def test_history_needs_only_the_store(write):
    assert store_url(write(PUMP + '[sinks.ops]\nurl = "${NOT_SET}"')).database.endswith("oddwatch.db")


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("45s", 45), ("1h30m", 5400), ("35d", 3_024_000)]
)
def test_durations_read_and_print(text, seconds):
    assert (parse_duration(text), format_duration(seconds)) == (seconds, text)


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference.md"
    assert page.read_text() == markdown(load_plugins()) + "\n", "run: oddwatch plugins --reference"
