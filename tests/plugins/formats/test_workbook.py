import io
import zipfile
from datetime import timedelta

import pytest
from openpyxl import Workbook

from oddwatch.plugins import SourceError
from tests.plugins.files import Follower, at, rows, scan

HEADER = ["time", "n", "load"]


def cells(start, stop):
    return [[row.time.replace(tzinfo=None), *row.values.values()] for row in rows(start, stop)]


def book(far=None, hidden=(), **sheets):
    made = Workbook()
    made.remove(made.active)
    for name, content in sheets.items():
        sheet = made.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in content:
            sheet.append(row)
        if far:
            sheet[far] = "note"
    made.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_sheet_as_people_lay_it_out(tmp_path):
    day, clocks = at(0).date(), [at(n).time() for n in range(3)]
    content = [
        [],
        ["Pump 3; March"],
        ["Date", "Time", "Flow\nrate", "Power", "Line", "Took"],
        [None, None, "m³/h", "kW"],
        [day, clocks[0], 1.234, "1,5", 1, timedelta(hours=30)],
        [day, clocks[1], "#DIV/0!", 2.125, 2, timedelta(0)],
        [day, clocks[2], "3", "2,5", 1],
        ["Total", None, 4.234, 6],
    ]
    file = scan(tmp_path, book(far="Z1", Data=[[None, *row] for row in content]), {"by": ("Line",)})
    assert file.rows == [
        (at(0), {"Flow rate": 1.234, "Power": 1.5, "Line": "1", "Took": 108_000}),
        (at(1), {"Flow rate": None, "Power": 2.125, "Line": "2", "Took": 0}),
        (at(2), {"Flow rate": 3, "Power": 2.5, "Line": "1", "Took": None}),
    ]
    assert [reason.partition(":")[0] for reason in file.reasons] == ["row 4", "row 8"]


def test_which_sheet_is_read(tmp_path):
    notes, march, april = [["Exported", at(0).date()]], [HEADER, *cells(0, 3)], [HEADER, *cells(3, 6)]
    sheets = {"Notes": notes, "Empty": [], "March": march, "April": april}
    assert scan(tmp_path, book(hidden=["March"], **sheets)).rows == rows(3, 6)
    assert scan(tmp_path, book(**sheets), sheet="March").rows == rows(0, 3)
    with pytest.raises(SourceError, match=r"several sheets hold a table: March, April; .*--sheet"):
        scan(tmp_path, book(**sheets))
    with pytest.raises(SourceError, match='no sheet "May"; it has Notes, Empty, March, April'):
        scan(tmp_path, book(**sheets), sheet="May")


@pytest.mark.parametrize("last", [[], [["Total", 1, 2]], [[at(99).replace(tzinfo=None)]]], ids=len)
def test_a_workbook_that_is_saved_anew(tmp_path, last):
    file = Follower(tmp_path / "a.xlsx", restarts=True)
    file.write(book(Data=[HEADER, *cells(0, 5), *last])).poll()
    longer = book(Data=[HEADER, *cells(0, 9), *last])
    with pytest.raises(SourceError, match="not yet complete"):
        file.write(longer[:-100]).poll()
    file.write(longer).poll()
    assert (file.rows, file.poll()) == (rows(0, 9), [])


def test_a_workbook_past_the_limits_is_refused(tmp_path):
    for corner in ("XFD1048576", "Z400000"):
        with pytest.raises(SourceError, match="limit of 10,000,000 cells"):
            scan(tmp_path, book(far=corner, Data=[HEADER, *cells(0, 3)]))
    with zipfile.ZipFile(packed := io.BytesIO(book(Data=[HEADER])), "a") as archive:
        archive.writestr("xl/sharedStrings2.xml", "")
        archive.filelist[-1].file_size = 2**30
    with pytest.raises(SourceError, match="1 GiB unpacked"):
        scan(tmp_path, packed.getvalue())
