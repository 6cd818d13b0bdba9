"""Remote write and OTLP, from a request's bytes to rows."""

import math
import random
import struct
from uuid import UUID

import orjson
import pytest

from oddwatch.plugins import BadRow
from oddwatch.plugins.formats import protobuf
from oddwatch.plugins.formats.messages import TooLarge, suffix
from oddwatch.plugins.formats.otlp import OtlpDecoder
from oddwatch.plugins.formats.remote_write import RemoteWriteDecoder
from oddwatch.plugins.formats.series import Unreadable, with_labels
from oddwatch.plugins.patterns import Patterns
from oddwatch.plugins.sources._metric_units import unit_of
from oddwatch.plugins.sources.http import HttpSource, series_joining
from tests.plugins.sources.driver import Driver, at, nanos
from tests.plugins.sources.senders import as_protobuf, export, metric, point, series, write_request

STALE = struct.unpack(">d", bytes.fromhex("7ff0000000000002"))[0]
CUMULATIVE, DELTA = {"aggregationTemporality": 2}, {"aggregationTemporality": 1}


class Receiver(Driver):
    def __init__(self, is_json=False, **context):
        self.now, self.is_json, self.counters, self.units = 0, is_json, set(), {}
        super().__init__(HttpSource, {}, now=lambda: at(self.now), **context)

    def restart(self):
        super().restart()
        self.remote_write = RemoteWriteDecoder(self.source.context, unit_of)
        self.otlp = OtlpDecoder(self.source.context)

    def write(self, *timeseries, metadata=(), **step):
        return self.store(self.remote_write.decode(write_request(*timeseries, metadata=metadata)), **step)

    def export(self, labels, *metrics):
        encode = orjson.dumps if self.is_json else as_protobuf
        return self.store(self.otlp.decode(encode(export(labels, *metrics)), self.is_json))

    def store(self, samples, **step):
        self.source.submit(samples)
        batch = self.step(**step)
        self.counters |= set(batch.counters)
        self.units |= batch.units
        return samples

    def after(self, seconds):
        """The values of all rows, once that much time has passed."""
        for _ in range(seconds // 10):
            self.now += 10
            self.step()
        return [row.values for row in self.rows]


@pytest.fixture(params=["protobuf", "json"])
def otlp(request):
    return Receiver(request.param == "json", by=("service.name",))


def sdk(run, **more):
    random_id = str(UUID(int=run, version=4))
    return {
        "service.name": "shop",
        "service.instance.id": random_id,
        "telemetry.sdk.version": f"1.{run}",
        **more,
    }


def load(second, value):
    return metric("load", "gauge", point(second, asDouble=value))


@pytest.mark.parametrize("seed", range(20))
def test_rows_do_not_depend_on_shards_resends_and_kills(seed):
    rng, receiver = random.Random(seed), Receiver(by=("instance",))
    interval, scrapes, shards = rng.choice([1, 15]), 80, [[] for _ in range(rng.choice([1, 2, 5]))]
    for second in range(0, scrapes * interval, interval):
        for number, (host, name) in enumerate((host, f"m{n}") for host in "ab" for n in range(5)):
            shards[number % len(shards)].append(series(name, (second, second), instance=host, job="node"))
    while shards := [shard for shard in shards if shard]:
        shard, size = rng.choice(shards), rng.choice([1, 7, 200])
        request, shard[:size] = shard[:size], []
        if rng.random() < 0.15:
            receiver.write(*request, commit=rng.random() < 0.7, ack=False)
            receiver.now += 3600
            receiver.restart()
        for _ in range(rng.choice([1, 1, 2])):
            receiver.write(*request)
        receiver.now += 0.1
    receiver.after(30)
    for host in "ab":
        assert [row for row in receiver.rows if row.values["instance"] == host] == [
            (at(second), {"instance": host, **{f"m{n}": second for n in range(5)}})
            for second in range(0, scrapes * interval, interval)
        ]
    assert not receiver.bad


def settled(*names, **context):
    receiver = Receiver(**context)
    receiver.write(*(series(name, (0, 0)) for name in names))
    assert len(receiver.after(30)) == 1
    return receiver


def test_a_shard_may_be_a_long_backlog_ahead_of_another():
    receiver, seconds = settled(*"abcdef"), range(1, 12_001)
    for names in ("abcde", "f"):
        request = [series(name, *((n, n) for n in seconds)) for name in names]
        receiver.write(*request, ack=False)
        receiver.now += 600  # the store was away
        receiver.source.ack()
        receiver.step()
    receiver.restart()
    receiver.write(*request)
    assert receiver.after(30)[1:] == [dict.fromkeys("abcdef", n) for n in seconds]


def test_a_row_goes_once_each_series_has_reached_it_or_is_stale():
    receiver = settled("a", "b")
    receiver.write(series("a", (10, 1), (20, 2), (30, 3), (40, 4)))
    assert len(receiver.rows) == 1
    receiver.write(series("b", (20, 2)))
    assert receiver.after(0)[1:] == [{"a": 1}, {"a": 2, "b": 2}]
    receiver.write(series("b", (30, STALE)))
    receiver.write(series("a", (50, math.nan)))
    assert receiver.after(0)[3:] == [{"a": 3}, {"a": 4}]
    assert len(receiver.after(30)) == 5


def test_a_series_that_vanishes_is_waited_for_once():
    receiver = settled("a", "gone")
    receiver.write(series("a", (10, 1)))
    assert (len(receiver.after(20)), len(receiver.after(10))) == (1, 2)
    receiver.write(series("a", (20, 2)))
    assert len(receiver.rows) == 3


def test_past_the_limit_only_the_oldest_rows_go(monkeypatch):
    monkeypatch.setattr(series_joining, "MAX_HELD", 3)
    receiver = Receiver()
    receiver.write(series("a", *((10 * n, n) for n in range(3))), series("b", (0, 0)))
    assert receiver.after(0) == [{"a": 0, "b": 0}]


def test_remote_write_declares_totals_and_gives_a_histograms_mean():
    receiver = Receiver()
    totals = [(0, 0, 0), (10, 4, 2), (20, 4, 2), (30, 1, 3), (40, 3, 4)]
    for second, count, total in totals:
        native = {"timestamp": nanos(second) // 10**6, "count_int": count, "sum": total}
        receiver.write(
            series("wait_seconds_bucket", (second, count), le="+Inf"),
            series("wait_seconds_count", (second, count), path="/"),
            series("wait_seconds_sum", (second, total), path="/"),
            series("size_bytes") | {"histograms": [native]},
            *(
                series(name, (second, 1))
                for name in ("thread_count", "sent_bytes_total", "faults", "a_created")
            ),
            *(series(name, (second, 1)) for name in ("heap", "heap_total")),
        )
        receiver.write(metadata=[{"type": 1, "family": "faults"}, {"type": 1, "family": "heap"}])
    assert not any("bucket" in name or "created" in name for row in receiver.after(30) for name in row)
    means = [None, 0.5, None, None, 0.5]
    assert receiver.column("wait_seconds_mean{path=/}") == receiver.column("size_bytes_mean") == means
    histograms = {f"{name}_{role}" for name in ("wait_seconds", "size_bytes") for role in ("count", "sum")}
    assert receiver.counters == {*histograms, "sent_bytes_total", "faults", "heap_total"}
    assert receiver.units == {
        **dict.fromkeys(["wait_seconds_sum", "wait_seconds_mean"], "s"),
        **dict.fromkeys(["size_bytes_sum", "size_bytes_mean", "sent_bytes_total"], "B"),
    }


def test_without_by_each_host_is_named():
    receiver = Receiver()
    receiver.write(*(series("up", (0, n), instance=host, job="node") for n, host in enumerate("ab")))
    assert receiver.after(30) == [{"up{instance=a}": 0, "up{instance=b}": 1}]


def test_only_an_entitys_second_job_is_named_whichever_comes_first_after_a_restart():
    receiver = Receiver(by=("instance",))
    for second, jobs in ((0, ["ping", "web"]), (10, ["web", "ping"])):
        for job in jobs:
            receiver.write(series("up", (second, len(job)), instance="a", job=job, zone="z"))
        receiver.restart()
    assert receiver.after(40) == [{"instance": "a", "up{zone=z}": 4, "up{job=web,zone=z}": 3}] * 2


def test_ignore_and_only_drop_labels_and_metrics():
    wants = Patterns(["cpu*", "wait_mean"]).__contains__
    receiver = Receiver(ignore=Patterns(["pod_*", "cpu_guest*"]), wants=wants)
    names = ["cpu", "cpu_guest_total", "memory", "wait_count", "wait_sum"]
    receiver.write(*(series(name, (0, 1), pod_name="x") for name in names))
    assert receiver.after(30) == [{"cpu": 1, "wait_count": 1, "wait_sum": 1}]


def test_series_that_an_ignored_label_told_apart_are_not_merged():
    receiver = settled("cpu", ignore={"core"})
    assert receiver.write(series("cpu", (10, 1), core="0"), series("cpu", (10, 2), core="1")).refused == 1
    receiver.write(series("cpu", (10, 3), core="2"))
    assert receiver.after(30)[1:] == [{"cpu": 1}]
    assert [(bad.text, "`ignore`" in bad.reason) for bad in receiver.bad] == [("cpu", True)] * 2


def test_bad_series_cost_only_themselves():
    def screen(rows):
        return {n: BadRow("", "no room") for n, row in enumerate(rows) if row.values.get("host") == "z"}

    receiver, damaged = Receiver(by=("host",), screen=screen), series("damaged", (0, 1))
    damaged["labels"].append(b"\x0a\x01\xff")
    bad = [series("", (0, 1)), series("long", (0, 1), x="x" * 500), series("nul", (0, 1), x="\0"), damaged]
    bad += [series("old", (-1.7e9, 1)), series("host", (0, 1)), series("crowded", (0, 1), host="z")]
    assert receiver.write(*bad, series("good", (0, 1))).refused == len(bad)
    assert receiver.after(30) == [{"good": 1}]
    assert [row.text for row in receiver.bad] == ["", "long", "nul", "damaged", "old", "host", "crowded"]


def test_each_kind_of_otlp_metric(otlp):
    for n in (1, 2):
        totals, second = {"count": str(4 * n), "sum": n * n}, 10 * n
        otlp.export(
            sdk(1),
            metric("load", "gauge", point(second, asDouble=0), point(second, {"a": "b"}, asInt=1, flags=1)),
            metric("sent", "sum", point(second, asInt=str(n)), isMonotonic=True, unit="By", **CUMULATIVE),
            metric("open", "sum", point(second + 0.001, asInt=3), unit="{file}", **CUMULATIVE),
            metric("hits", "sum", point(second, asInt=5), isMonotonic=True, **DELTA),
            metric("h", "histogram", point(second, bucketCounts=[4 * n], **totals), unit="ms", **CUMULATIVE),
            metric("e", "exponentialHistogram", point(second, **totals), **DELTA),
            metric("bare", "histogram", point(second, count=1), **CUMULATIVE),
            metric("s", "summary", point(second, quantileValues=[{"quantile": 0.5, "value": 7}], **totals)),
        )
    assert otlp.after(30)[1] == {
        **{"service.name": "shop", "load": 0, "sent": 2, "open": 3, "hits": 5, "bare_count": 1},
        **{"h_count": 8, "h_sum": 4, "h_mean": 0.75, "e_count": 8, "e_sum": 4, "e_mean": 0.5},
        **{"s_count": 8, "s_sum": 4, "s_mean": 0.75, "s{quantile=0.5}": 7},
    }
    assert otlp.counters == {"sent", "h_count", "h_sum", "s_count", "s_sum", "bare_count", "bare_sum"}
    assert otlp.units == {"sent": "B", "h_sum": "ms", "h_mean": "ms"}


def test_attributes_of_every_type_are_spelt_out(otlp):
    values = [{"intValue": "200"}, {"boolValue": True}, {"arrayValue": {"values": [{"doubleValue": 0.5}]}}]
    pairs = [{"key": key, "value": value} for key, value in zip("abc", values, strict=True)]
    otlp.export({}, metric("m", "gauge", point(0, asInt=1, attributes=pairs)))
    assert otlp.after(30) == [{"m{a=200,b=true,c=[0.5]}": 1}]


@pytest.mark.parametrize("restart", [False, True])
def test_a_restarted_sender_keeps_its_names(otlp, restart):
    for second in range(0, 540, 60):
        otlp.export(sdk(second // 180, **{"host.name": "a"}), load(second, second))
        if restart:
            otlp.restart()
        otlp.after(60)
    assert otlp.after(60) == [{"service.name": "shop", "load": second} for second in range(0, 540, 60)]


@pytest.mark.parametrize("joins", [0, 180])
def test_two_senders_at_once_stay_apart(otlp, joins):
    for second in range(0, 600, 60):
        otlp.export(sdk(1 if second < 360 else 3), load(second, 1))
        if second >= joins:
            otlp.export(sdk(2), load(second + 5, 2))
        otlp.after(60)
    otlp.after(60)
    assert list(filter(None, otlp.column("load"))) == [1] * 10
    assert list(filter(None, otlp.column("load{sender=2}"))) == [2] * (10 - joins // 60)


def test_another_host_is_named_and_never_takes_over(otlp):
    for second, host in ((0, "a"), (1000, "b"), (2000, "c" * 100)):
        otlp.export(sdk(second, **{"host.name": host}), load(second, 1))
    names = [name for row in otlp.after(30) for name in row if name != "service.name"]
    assert names[:2] == ["load", "load{host.name=b}"]
    assert names[2].startswith("load{host.name=ccc")
    assert len(names[2]) < 60


@pytest.mark.parametrize("seed", range(20))
def test_labels_can_be_added_to_any_name(seed):
    rng = random.Random(seed)
    words = ["".join(rng.choices('ab,={}"\\ ', k=rng.randrange(4))) for _ in range(6)]
    labels = dict(zip(words[:3], words[3:], strict=True))
    assert with_labels("m" + suffix(labels), (("job", "x"),)) == "m" + suffix(labels | {"job": "x"})


@pytest.mark.parametrize("seed", range(10))
def test_damaged_requests_are_refused_or_read_but_never_crash(seed):
    rng, receiver = random.Random(seed), Receiver(by=("service.name",))
    request = export(sdk(1), load(0, 1), metric("s", "summary", point(0, {"a": "b"}, quantileValues=[{}])))

    def spoil(part):
        if rng.random() < 0.04:
            return rng.choice([None, 1, 1e300, "x", [], [1], {}, {"a": 1}, True])
        if isinstance(part, dict):
            return {key: spoil(value) for key, value in part.items()}
        return list(map(spoil, part)) if isinstance(part, list) else part

    def flip(body):
        return bytes(rng.randrange(256) if rng.random() < 0.01 else byte for byte in body)

    refused = 0
    for _ in range(30):
        for decode in (
            lambda: receiver.otlp.decode(orjson.dumps(spoil(request)), True),
            lambda: receiver.otlp.decode(flip(as_protobuf(request)), False),
            lambda: receiver.remote_write.decode(flip(write_request(*[series("m", (0, 1), a="b")] * 3))),
        ):
            try:
                receiver.store(decode())
            except Unreadable:
                refused += 1
    assert 0 < refused < 90
    assert all(isinstance(v, str) or math.isfinite(v) for row in receiver.after(120) for v in row.values())


def test_ignore_takes_an_otlp_histogram_by_its_own_name():
    receiver = Receiver(ignore={"wait", "thread"})
    histogram = metric("wait", "histogram", point(0, count=1, sum=1))
    receiver.export({}, histogram, metric("thread_count", "gauge", point(0, {"thread": "x"}, asInt=1)))
    assert receiver.after(30) == [{"thread_count": 1}]


def test_requests_that_overlap_give_each_row_once():
    receiver = Receiver()
    for start in (0, 50, 100):
        receiver.write(*(series(name, *((n, n) for n in range(start, start + 100, 10))) for name in "ab"))
        receiver.after(30)
    assert receiver.column("a") == receiver.column("b") == list(range(0, 200, 10))


def test_a_sample_dated_far_ahead_does_not_end_the_means():
    receiver = Receiver()
    for n, second in enumerate((0, 10**8, 20, 30)):
        receiver.write(series("wait_count", (second, n)), series("wait_sum", (second, 2 * n)))
        receiver.after(30)
    assert receiver.column("wait_mean")[-1] == 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda many: {"resourceMetrics": many},
        lambda many: export({}, *many),
        lambda many: export({}, metric("m", "gauge", *many)),
        lambda many: export({}, metric("m", "gauge", point(0, exemplars=many))),
        lambda many: export(
            {}, metric("m", "gauge", point(0, attributes=[{"value": {"arrayValue": {"values": many}}}]))
        ),
    ],
)
def test_otlp_with_too_many_parts_of_any_kind_is_refused(otlp, monkeypatch, spoil):
    for module in ("protobuf", "otlp"):
        monkeypatch.setattr(f"oddwatch.plugins.formats.{module}.MAX_PARTS", 100)
    encode = orjson.dumps if otlp.is_json else as_protobuf
    assert len(otlp.otlp.decode(encode(export({}, *(load(n, n) for n in range(15)))), otlp.is_json)) == 15
    with pytest.raises(TooLarge, match="100 parts"):
        otlp.otlp.decode(encode(spoil([{}] * 101)), otlp.is_json)


def test_remote_write_with_too_many_samples_or_labels_is_refused(monkeypatch):
    monkeypatch.setattr(protobuf, "MAX_PARTS", 100)
    assert len(Receiver().write(series("a", *((n, n) for n in range(98))))) == 98
    for field, part in (("samples", {}), ("labels", b"")):
        with pytest.raises(TooLarge, match="100 parts"):
            Receiver().write({field: [part] * 101})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [(b"scopeMetrics", b"scope_metrics"), (b"dataPoints", b"data_points"), (b"asDouble", b"as_double")],
)
def test_json_keys_in_snake_case_are_refused_rather_than_lost(right, wrong):
    with pytest.raises(Unreadable, match=wrong.decode()):
        Receiver().otlp.decode(orjson.dumps(export({}, load(0, 1))).replace(right, wrong), True)
