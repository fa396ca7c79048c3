"""Text decoding, table reading and cell parsing."""

import datetime

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actsure.errors import InputError
from actsure.io.files import decode_bytes
from actsure.io.sensor.columns import split_unit
from actsure.io.tables.cells import parse_numbers
from actsure.io.tables.reader import read_table, write_table
from actsure.io.tables.sheets import read_sheets
from actsure.io.tables.times import TimeOptions, parse_seconds


def read_table_text(tmp_path, text, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    return read_table(path, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é\n", "µ°", "café,1\nnaïve,2", "“x” €", "a"])
def test_short_texts_are_decoded(text, encoding):
    assert decode_bytes(text.encode(encoding), "x") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_always_utf8(text):
    assert decode_bytes(text.encode(), "x") == text


def test_binary_content_is_rejected():
    with pytest.raises(InputError, match="not text"):
        decode_bytes(b"\x89HDF\r\n\x1a\n\0\0\x81", "x")


@pytest.mark.parametrize(
    "text",
    [
        "name,time\n001,1.5\n002,2.25\n",
        "name;time\r\n001;1,5\r\n002;2,25",
        "name\ttime\r001\t1,5\r002\t2,25\r",
        'sep=;\n"name";"time"\n"001";"1.5"\n"002";"2.25"\n',
        "\ufeff NAME , Time \n\n001, 1.5\n,\n002, 2.25,\n  \n",
        "Weights\n\nname,time\n001,1.5\n002,2.25\n",
        "Lab, room 2\nMay, 2024\nCage, left\nname;time\n001;1,5\n002;2,25\n",
    ],
)
def test_delimited_text_variants_give_same_table(tmp_path, text):
    table = read_table_text(tmp_path, text)
    assert table.get_cells(table.find_column("id", "name")) == ["001", "002"]
    assert table.parse_numbers(table.find_column("time")) == [[1.5, 2.25]]
    assert table.find_column("other") is None


def test_expected_names_distinguish_header_from_title(tmp_path):
    table = read_table_text(
        tmp_path, "made by,lab\nrecording,group\nm1,a\n", expected_names=["recording"]
    )
    assert (table.header, table.rows, table.line_numbers) == (
        ["recording", "group"],
        [["m1", "a"]],
        [3],
    )


def test_line_numbers_count_empty_and_multiline_rows(tmp_path):
    table = read_table_text(tmp_path, 'a,b\n\n"two\nlines",1\nx,oops\n')
    assert table.line_numbers == [3, 5]
    with pytest.raises(InputError, match="line 5, column b: 'oops' is not a number"):
        table.parse_numbers(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n1,5,2\n3,4\n5,6\n", "line 3 has 3 cells"),
        ('a,b\n1,"2\n3,4\n', "line 2: the row cannot be split"),
        ("\n,,\n", "is empty"),
        ("PK\x03\x04 truncated", "not a workbook"),
        ("PAR1 truncated", "Parquet"),
    ],
)
def test_malformed_file_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table_text(tmp_path, text)


def test_duplicate_column_names_are_rejected(tmp_path):
    with pytest.raises(InputError, match="2 columns named"):
        read_table_text(tmp_path, "a,A\n1,2\n").find_column("a")


def test_workbook_cells_become_text(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (
        ["Title"],
        [],
        ["name", "count", "clock", "date"],
        ["001", 3, datetime.time(0, 1, 2, 500000), datetime.datetime(1970, 1, 2, 0, 0, 1)],
    ):
        workbook.active.append(row)
    workbook.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx")
    assert (table.rows[0][:2], table.line_numbers) == (["001", "3"], [4])
    seconds = [parse_seconds(table, [column], TimeOptions()).seconds.item() for column in (2, 3)]
    assert seconds == [62.5, 86401]


def test_parquet_cells_become_text(tmp_path):
    pd.DataFrame({"name": ["001", None], "x": [0.1, 2.0]}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").rows == [["001", "0.1"], ["", "2"]]


def test_read_sheets_stops_parsing_at_limit(tmp_path):
    (tmp_path / "t.csv").write_text('t;x\n0,5;1\n1,5;2\n"broken')
    (sheet,) = read_sheets(tmp_path / "t.csv", limit=2)
    assert (sheet.rows, sheet.separator, sheet.decimal) == ([["t", "x"], ["0,5", "1"]], ";", ",")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "-1e3", "NA", ""], [1.234, -1000, None, None]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "1,234.5"], [1234, 1234.5]),
        (["1.234", "1.234,5", "1\u00a0234,5"], [1234, 1234.5, 1234.5]),
    ],
)
def test_parse_numbers_infers_decimal_mark(cells, expected):
    assert parse_numbers(cells, str) == expected


@pytest.mark.parametrize("cells", [["1,234"], ["1.234", "0,5"], ["inf"], ["1e999"], ["1_0"]])
def test_parse_numbers_rejects_ambiguous_or_invalid_value(cells):
    with pytest.raises(InputError):
        parse_numbers(cells, str)


def test_write_table_escapes_formulas(tmp_path):
    write_table(tmp_path / "t.csv", ["a", "b", "c"], [["=1+1", -1.5, None], ["'@x", "<b>", "-"]])
    assert (tmp_path / "t.csv").read_text() == "a,b,c\n'=1+1,-1.5,\n''@x,<b>,'-\n"
    assert read_table(tmp_path / "t.csv").rows == [["=1+1", "-1.5", ""], ["'@x", "<b>", "-"]]


@given(st.lists(st.text("ab é=+-@'\",;\t|\n1.", min_size=1).map(str.strip), min_size=1))
def test_arbitrary_text_round_trips(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round.csv"
    write_table(path, ["n", "text"], enumerate(texts))
    assert read_table(path).get_cells(1) == texts


@pytest.mark.parametrize("padding", [" ", "_ "])
def test_split_unit_accepts_long_runs_of_spaces(padding):
    name = f"a{padding * 100_000}b"
    assert split_unit(name) == (name, "")
    assert split_unit(f"{name}{padding * 100_000}[g]") == (name, "g")
