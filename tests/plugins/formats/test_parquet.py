from decimal import Decimal

import pandas as pd
import pytest

from oddwatch.plugins import SourceError
from tests.plugins.files import START, Follower, rows, scan


def parquet(stop, **options):
    wanted = rows(0, stop)
    index = pd.DatetimeIndex([row.time for row in wanted]).tz_convert("Asia/Tokyo").as_unit("ns")
    return pd.DataFrame([row.values for row in wanted], index).to_parquet(**options)


@pytest.mark.parametrize("restarts", [False, True])
def test_it_is_read_whole_and_once(tmp_path, restarts):
    file = Follower(tmp_path / "a.parquet", restarts=restarts)
    assert file.write(parquet(9000, row_group_size=7000)).poll() == rows(0, 9000)
    assert file.poll() == []
    assert file.write(parquet(9005)).poll() == rows(9000, 9005)


def test_its_types(tmp_path):
    cells = {"time": START, "price": Decimal("1.250"), "disk": {"ok": True}, "took": pd.Timedelta("1.5s")}
    frame = pd.DataFrame([{**cells, "gap": float("nan"), "host": 3}], index=pd.Index([41]))
    file = scan(tmp_path, frame.to_parquet(index=True), {"by": ("host",)})
    assert file.rows == [(START, {"price": 1.25, "disk.ok": 1, "took": 1.5, "gap": None, "host": "3"})]


def test_text_that_is_stored_as_bytes(tmp_path):
    file = scan(tmp_path, pd.DataFrame([{"time": START, "load": b"1.5", "host": b"a"}]).to_parquet())
    assert file.rows == [(START, {"load": 1.5, "host": "a"})]


def test_an_unfinished_file_waits(tmp_path):
    with pytest.raises(SourceError, match="not yet complete"):
        scan(tmp_path, parquet(5)[:-30])
