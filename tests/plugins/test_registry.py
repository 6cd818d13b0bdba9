import pytest

from oddwatch.plugins.registry import load_plugins

GOOD = """
from oddwatch import plugins

class Mine(plugins.Source):
    def read(self, cursor):
        return plugins.Batch()

@plugins.hookimpl
def register_sources(register):
    register("mine", Mine)
"""


def test_the_built_ins_all_load():
    registry = load_plugins()
    assert registry.failures == {}
    assert {"file", "host", "http", "kafka", "mqtt", "prometheus", "sql"} <= registry.sources.keys()
    assert {
        "alertmanager",
        "apprise",
        "log",
        "pagerduty",
        "slack",
        "smtp",
        "webhook",
    } <= registry.sinks.keys()


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def (", "SyntaxError"),
        ("raise SystemExit(1)", "SystemExit"),
        ("import threading; threading.Event().wait()", "still importing"),
        (GOOD.replace("register_sources", "register_source"), "unknown hook"),
        (GOOD.replace("@plugins.hookimpl", ""), "@hookimpl"),
        (GOOD.replace('"mine", Mine', '"other", dict'), "must be a subclass"),
        (GOOD.replace('"mine"', '"file"'), '"file" is taken'),
        (GOOD.replace('"mine"', '"other"') + "    1 / 0", "ZeroDivisionError"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_plugin_that_fails_is_named_and_takes_no_other_with_it(tmp_path, code, said):
    (tmp_path / "a_bad.py").write_text(code)
    (tmp_path / "good.py").write_text(GOOD)
    before = load_plugins().sources
    registry = load_plugins(tmp_path, import_seconds=2)
    assert said in registry.failures["a_bad.py"]
    assert registry.sources == {**before, "mine": registry.sources["mine"]}
