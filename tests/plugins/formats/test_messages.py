import random

import pytest

from oddwatch.plugins import Context
from oddwatch.plugins.formats.messages import (
    MAX_BYTES,
    MAX_RECORDS,
    Decoder,
    MessageOptions,
    TooLarge,
    suffix,
)
from tests.plugins.sources.driver import at, nanos

A, B = '{"time": "2024-03-01T12:00:00Z", "x": 1}', '{"time": 1709294401, "x": 2}'


def decode(body, tags=None, options=None, **context):
    body = body if isinstance(body, bytes) else body.encode()
    return Decoder(MessageOptions(**options or {}), Context(**context)).decode(body, at(99), tags or {})


def rows(*arguments, **keywords):
    payload = decode(*arguments, **keywords)
    assert payload.bad == []
    return [part.row for part in payload.parts]


@pytest.mark.parametrize("body", [f"[{A},\n{B}]", f"{A}\n{B}", f"\ufeff{A}\r\n\r\n{B}\r\n"])
def test_json_as_an_array_or_as_lines(body):
    assert rows(body) == [(at(0), {"x": 1}), (at(1), {"x": 2})]


def test_what_has_no_time_takes_that_of_arrival():
    assert rows('{\n "x": 1\n}') == [(at(99), {"x": 1})]
    assert rows("m x=1") == [(at(99), {"m.x": 1})]
    assert rows("21.5\n", {"topic": "a/b"}) == [(at(99), {"value{topic=a/b}": 21.5})]


def test_a_time_key_that_the_config_names_must_be_there():
    assert decode('{"x": 1}', options={"time": "when"}).bad[0].reason == 'no time under "when"'


def test_tags_are_entities_or_part_of_the_name_or_ignored():
    line = f'disk,path=/,host=a,mode=rw,shift=night used=1,free=2,kind="ssd" {nanos(0)}'
    found = rows(line, by=("host",), label="shift", ignore=frozenset({"mode", "disk.free"}))
    assert found == [
        (at(0), {"host": "a", "shift": "night", "disk.used{path=/}": 1, "disk.kind{path=/}": "ssd"})
    ]


def test_a_field_can_name_the_entity():
    assert rows("m pump=7i,x=1", by=("pump",))[0].values == {"pump": "7", "m.x": 1}


def test_different_tags_never_share_a_name():
    assert suffix({"a": "1", "b": "2"}) == "{a=1,b=2}"
    assert suffix({"a": "1,b=2"}) == '{a="1,b=2"}'


@pytest.mark.parametrize(
    ("body", "good", "reason"),
    [
        (f'{A}\n{{"x": \n{B}', 2, "not JSON"),
        (f"[{A}, 5]", 1, "expected an object"),
        (f"[{A},\n{B}", 0, "not JSON"),
        ('{"time": "soon"}', 0, "is not a time"),
        ("m x=1\nhello there\nm y=2", 2, "expected line protocol"),
        ("1.2.3", 0, "holds no number"),
        (b"\xff\x00\x01", 0, "UTF-8"),
        ("[" * 1000 + "]" * 1000, 0, "expected an object"),
        ("[" * 100_000, 0, "not JSON"),
        ("m,t=" + "x" * 2000 + " v=1", 0, "tags are longer"),
        ("m " + "a=1," * 300_000 + "a=1\nm v=1", 1, "line is longer"),
    ],
    ids=range(11),
)
def test_a_bad_record_is_kept_with_its_reason_and_costs_no_other(body, good, reason):
    payload = decode(body)
    (bad,) = payload.bad
    assert reason in bad.reason
    assert bad.text
    assert len(payload.parts) == good


def test_too_large_a_payload_is_refused_whole():
    wide = f"m,t={'x' * 900} " + ",".join(f"f{n}=1" for n in range(5000)) + "\n"
    for body in (b" " * (MAX_BYTES + 1), b"m v=1\n" * (MAX_RECORDS + 1), wide.encode() * 40):
        with pytest.raises(TooLarge):
            decode(body)
    payload = Decoder(MessageOptions(), Context()).message(b"x" * (MAX_BYTES + 1), at(0), {})
    assert "larger than 16 MiB" in payload.bad[0].reason


def test_a_damaged_payload_gives_rows_or_reasons():
    rng = random.Random(0)
    for _ in range(3000):
        body = bytearray(rng.choice([A, f"[{A},{B}]", f'm,a=b x=1i,s="t" {nanos(0)}', "-1.5e3"]).encode())
        for _ in range(rng.randrange(1, 4)):
            body[rng.randrange(len(body))] = rng.choice(b'\\",= \n{}[]9e-\x00\xff')
        assert len(decode(bytes(body), by=("a",))) > 0
