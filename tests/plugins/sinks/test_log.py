from oddwatch.plugins.sinks.log import LogSink
from tests.plugins.sinks.samples import awkward, build, opened, resolved


def test_openings_and_resolutions_show_at_the_default_level(caplog):
    sink = build(LogSink)
    sink.send(opened())
    sink.send(resolved())
    assert [record.name for record in caplog.records] == ["oddwatch.alerts"] * 2
    assert "flow was 12.5, expected 32.04" in caplog.messages[0]
    assert caplog.messages[0].endswith("/incidents/7")
    assert caplog.messages[1].startswith("Resolved: pump recovered")


def test_names_cannot_forge_a_line_or_drive_a_terminal(caplog):
    build(LogSink).send(opened(awkward()))
    (line,) = caplog.messages
    assert line.isprintable()
    assert "%s é" in line
