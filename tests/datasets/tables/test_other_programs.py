"""Tables as Weka, R, NumPy and programs in other scripts write them."""

import pytest

from mlhw.datasets.tables import read_table
from mlhw.errors import InputError

ARFF = """% Grown in spring, summer, autumn
@RELATION plants

@attribute 'leaf height' numeric
@ATTRIBUTE\tnote\tstring
@attribute class{bajo,'más alto'}
@data
0.73,'dry, it\\'s said',bajo
% a comment among the rows
?, "wet, once", bajo
2.5,none,'más alto'
"""
ROWS = "1.5,2,oak\n3,4.5,elm\n" * 3


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "table.txt").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "table.txt")

    return read


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_arff_names_its_columns_by_its_attributes(read, encoding, line_end):
    table = read(ARFF.replace("\n", line_end), encoding)
    assert {name: table.text(name) for name in table.header} == {
        "leaf height": ["0.73", "?", "2.5"],
        "note": ["dry, it's said", "wet, once", "none"],
        "class": ["bajo", "bajo", "más alto"],
    }
    assert table.line(1) == 10


@pytest.mark.parametrize(
    ("text", "cause"), [(ARFF + "{0 1.5, 2 bajo}\n", "sparse ARFF"), (ARFF.partition("@data")[0], "without @data")]
)
def test_arff_that_cannot_be_read_is_refused_by_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("names", [["1", "2", "5"], ["Mazda", "Fiat", "Volvo"]])
def test_row_names_of_r_are_a_column_of_their_own(read, separator, names):
    rows = [['"length"', '"kind"'], *([f'"{name}"', f"{n}.5", '"oak"'] for n, name in enumerate(names))]
    table = read("\n".join(separator.join(row) for row in rows))
    assert (table.text("row"), table.numbers("length")) == (names, [0.5, 1.5, 2.5])


def test_an_unquoted_decimal_comma_is_not_taken_for_row_names(read):
    with pytest.raises(InputError, match="has 3 cells, but the header has 2"):
        read("length,kind\n3,5,oak\n1,2,elm\n2,7,oak\n")


@pytest.mark.parametrize("comments", ["# In spring, summer, autumn\n", "% a, b, c, d, e, f, g, h\n%\n", "#\n# x\n"])
def test_comments_are_not_the_header(read, comments):
    table = read(f"{comments}height,width,class\n{ROWS}")
    assert (table.header, table.n_rows) == (("height", "width", "class"), 6)


@pytest.mark.parametrize("first", ["# height", "#", "% of sand"])
def test_a_header_may_begin_as_a_comment_does(read, first):
    table = read(f"{first},width,class\n{ROWS}")
    assert (table.header, table.n_rows) == ((first, "width", "class"), 6)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("shift_jis", "長さ,りんご"), ("gbk", "长度,苹果"), ("euc_kr", "길이,사과"), ("cp1251", "длина,яблоко")],
)
def test_another_script_is_refused_rather_than_garbled(read, encoding, words):
    with pytest.raises(InputError, match="save it as UTF-8"):
        read(f"{words}\n" + f"1.5,{words.split(',')[1]}\n" * 5, encoding)


def test_windows_1252_with_many_accents_and_symbols_is_read(read):
    assert read("preço,ação\n1,€€€€\n2,hääyö\n", "cp1252").text("ação") == ["€€€€", "hääyö"]
