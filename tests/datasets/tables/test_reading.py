import codecs
import contextlib
import csv
import gzip
import io
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mlhw.datasets import limits
from mlhw.datasets.tables import read_table, reading
from mlhw.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def read(tmp_path):
    def read(content, expect=()):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, expect)

    return read


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["niño", "A Coruña", "a, b", 'say "hi"', "x;y", "5 €"]),
            st.integers(-(10**7), 10**7),
            st.integers(-(10**8), 10**8).map(lambda cents: cents / 100),
        ),
        min_size=3,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from([[], [["Informe anual"], []], [["Informe", "", ""]], [["Autor", "Ana"], ["Filas", "12"]]]),
    empty_row_at=st.integers(0, 12),
    padding=st.sampled_from(["", " "]),
)
def test_however_a_table_is_saved_it_reads_back_the_same(
    read, rows, separator, marks, encoding, line_end, quoting, above, empty_row_at, padding
):
    spelt = str.maketrans({",": marks[0], ".": marks[1]})
    body = [[word + padding, f"{n:,}".translate(spelt), padding + f"{x:,.2f}".translate(spelt)] for word, n, x in rows]
    body.insert(empty_row_at, ["", "", ""])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*above, ["clase", "año", "peso"], *body])
    table = read(text.getvalue().encode(encoding))
    assert table.header == ("clase", "año", "peso")
    assert list(zip(table.text("clase"), table.numbers("año"), table.numbers("peso"), strict=True)) == rows


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_only_windows_1252_gets_a_note_and_a_byte_order_mark_is_no_part_of_the_header(read, encoding, mark, pack):
    table = read(pack(mark + '"año, mes",precio\nenero,5\nmarzo,7\n'.encode(encoding)))
    assert table.header == ("año, mes", "precio")
    assert any("Windows-1252" in note for note in table.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("content", ["種類,n\n猫、,1\n".encode("shift_jis"), "año,n\nuno,1\n".encode("utf-16")[:-1]])
def test_text_in_no_known_encoding_is_refused_with_the_way_out(read, content):
    with pytest.raises(InputError, match=r"table\.csv .* save it as UTF-8"):
        read(content)


@settings(seeded, max_examples=300)
@given(
    st.binary(max_size=200)
    | st.lists(st.sampled_from([*',,;\t"\n\n\r 1209.-e%()aé\0', "sep=", "Total", "٣", "1,234"]), max_size=60).map(
        "".join
    )
)
def test_any_content_gives_a_table_or_a_message(read, content):
    with contextlib.suppress(InputError):
        table = read(content)
        for name in table.header:
            assert len(table.text(name)) == table.n_rows
            with contextlib.suppress(InputError):
                assert len(table.numbers(name)) == table.n_rows


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("−2.5", -2.5),
        ("(2.5)", -2.5),
        ("2.5-", -2.5),
        ("$1,234.50", 1234.5),
        ("12.5 %", 0.125),
        ("1 234 567.5", 1234567.5),
        ("１２．５", 12.5),
        ("1E-3", 0.001),
        ("#DIV/0!", None),
        ("n/a", None),
        ("", None),
    ],
)
def test_numbers_as_people_write_them(read, cell, value):
    assert read(f'a,b\n"{cell}",1\n0.5,2\n7,3\n').numbers("a") == [value, 0.5, 7]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a;b\n1.234;0,5\n980;1,5\n", [1234, 980]),
        ("a;b\n1.234;0.5\n980;1.5\n", [1.234, 980]),
        ("a;b\n1,234;x\n2,500;y\n", [1.234, 2.5]),
        ("a,b\n1.234,x\n2.500,y\n", [1.234, 2.5]),
        ('a,b\n"1,234",0.5\n980,1.5\n', [1234, 980]),
    ],
)
def test_the_rest_of_the_table_settles_a_mark_before_three_digits(read, text, values):
    assert read(text).numbers("a") == values


@pytest.mark.parametrize("text", ["a;b\n1.234;x\n980;y\n", 'a,b\n"1,234",x\n980,y\n'])
def test_a_mark_that_nothing_settles_is_named(read, text):
    with pytest.raises(InputError, match=r'Line 2 .* column "a", which could mean 1234 or 1\.234'):
        read(text).numbers("a")


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nw;h;kind\n1;2;a\n3;4;b\n5;6;a\n",
        "```csv\nw,h,kind\n1,2,a\n3,4,b\n5,6,a\n```\n",
        "Size,,Class\nw,h,kind\nkg,cm,\n1,2,a\n3,4,b\n5,6,a\n",
        "w,h,kind\n1,2,a\n3,4,b\n5,6,a\nTotal,12,\nSource: a survey\n",
        "w,h,kind,\n1,2,a,\n3,4,b,\nw,h,kind,\n5,6,a,\n,,,\n",
        'w, h, kind\n1, 2, "a" \n3, 4, "b"\n5, 6, a\0\n',
        "w  h  kind\n1  2  a\n3  4  b\n 5 6  a\n",
    ],
    ids=["sep-line", "fence", "groups-and-units", "footer", "joined", "loose-quotes", "spaces"],
)
def test_what_surrounds_the_data_is_passed_over(read, text):
    table = read(text)
    assert table.header == ("w", "h", "kind")
    assert (table.numbers("w"), table.text("kind")) == ([1, 3, 5], ["a", "b", "a"])


@pytest.mark.parametrize(
    ("first", "header"),
    [("5.1,3.5,1.4,a", "column 1"), ("0,1,2,kind", "0"), ("400.5,410.5,420.5,kind", "400.5")],
)
def test_a_first_row_of_numbers_is_data_unless_it_names_columns(read, first, header):
    table = read(first + "\n" + "4.9,3.0,1.2,a\n6.1,2.8,4.7,b\n" * 4)
    assert (table.header[0], table.n_rows) == (header, 9 if header == "column 1" else 8)


def test_a_slip_in_the_first_row_does_not_make_it_a_row_of_units(read):
    assert read("x,kind\nabout 2,a\n" + "1,a\n2,b\n" * 3).n_rows == 7


def test_expected_names_find_the_header_and_lines_are_the_files(read):
    table = read("one,two\nthree,four\n\nModel,Batch size\nresnet,big\n\nvgg,8\n", expect=["model", "batch_size"])
    assert table.find("batch_size") == "Batch size" and table.find("gpu") is None
    assert [table.line(row) for row in range(2)] == [5, 7]
    with pytest.raises(InputError, match=r'Line 5 of table\.csv has "big"'):
        table.numbers("batch_size")


def test_rows_keep_their_order_across_batches_and_gzip(read, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_CELLS", 10)
    table = read(gzip.compress(("a,b\n" + "".join(f"{n},é{n}\n" for n in range(250))).encode()))
    assert (table.numbers("a"), table.text("b")) == (list(range(250)), [f"é{n}" for n in range(250)])


def test_the_fullest_sheet_is_read_and_its_typed_numbers_stay_exact(read):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Datos")
    for row in ([], [None, "Informe"], [None, "a", "b"], [None, 1.234, "2,5"], [None, 980, "3,5"]):
        sheet.append(row)
    workbook.save(content)
    table = read(content.getvalue())
    assert (table.header, table.numbers("a"), table.numbers("b")) == (("a", "b"), [1.234, 980], [2.5, 3.5])
    assert table.line(0) == 4 and '"Datos"' in table.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n1,5,2,5,x\n3,5,4,5,y\n", "Line 2 .* has 5 cells, but the header has 3"),
        ('a,b\n1,x\n2,"y\n3,x\n4,y\n', "Line 3 .* never closes"),
        ("<!DOCTYPE html><html>", "HTML"),
        (bytes(range(256)) * 4, "not a table"),
        (b"PK\x03\x04 cut short", "not a readable Excel"),
        (b"PAR1 cut short", "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0", "old or password-protected"),
        (gzip.compress(b"a,b\n1,2\n" * 1000)[:-20], "Cannot read"),
        ("x," * limits.MAX_COLUMNS + "y\n", "50,001 columns"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def parquet(**columns):
    written = io.BytesIO()
    pq.write_table(pa.table(columns), written)
    return written.getvalue()


def test_parquet_text_that_is_not_utf8_is_refused_before_arrow_computes_on_it(read):
    with pytest.raises(InputError, match="not a readable Parquet"):
        read(parquet(word=pa.array([b"fine", b"a\xf1o"]).view(pa.string())))


def test_a_parquet_decimal_is_a_number_however_other_columns_write_theirs(read):
    table = read(parquet(price=[Decimal("1.500"), None, Decimal("12.250")], typed=["1,5", "2,5", "3,5"]))
    assert table.numbers("price") == [1.5, None, 12.25]


@pytest.mark.parametrize("limit", ["MAX_CELLS", "MAX_TABLE_BYTES"])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1000)
    with pytest.raises(InputError, match="limit"):
        read(gzip.compress(b"a,b\n" + b"1,2\n" * 600))
