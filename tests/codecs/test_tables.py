import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollreg as rr
from rollreg.codecs import Table, read_table
from tests.damage import mutations, rewrite

CELLS = st.text(st.sampled_from("ab1é ,;\t|\"'\n"), max_size=6).map(str.strip)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        data = content.encode() if isinstance(content, str) else content
        return read_table(rr.locate(rewrite(tmp_path / "t.csv", data)), ["id", "x"], **options)

    return read


@settings(max_examples=300)
@given(
    rows=st.lists(st.tuples(CELLS.filter(bool), CELLS), max_size=4),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
)
def test_it_reads_what_a_spreadsheet_writes(read, rows, delimiter, ending, quoting, encoding):
    stream = io.StringIO(newline=ending)
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    writer.writerows([("id", "x"), *rows])
    found = read(stream.getvalue().encode(encoding), text=["id", "x"])
    assert [(row.cells["id"], row.cells["x"]) for row in found] == rows


def test_rows_are_numbered_as_a_spreadsheet_shows_them(read):
    rows = read('A title\n\n ID , X ,\n1,"two\nlines"\n,,\nid,x,\n2\n')
    assert [tuple(row) for row in rows] == [
        (4, {"id": 1, "x": "two\nlines"}),
        (7, {"id": 2, "x": ""}),
    ]


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["TRUE", "false", ""], [True, False, None]),
        (",", ["False", "n/a", "None"], [False, None, None]),
        (",", ["0.5", "#DIV/0!", "-inf"], [0.5, None, float("-inf")]),
        (",", ["none", "some"], ["none", "some"]),
        (",", ["12.0", "-3", "+4.00"], [12, -3, 4]),
        (",", ["1", "2.5", "1e-3", ".5"], [1.0, 2.5, 0.001, 0.5]),
        (",", ["007", "12"], ["007", "12"]),
        (",", ["1", "one"], ["1", "one"]),
        (",", ["9" * 40], [10**40 - 1]),
        (",", ['"1,000"'], ["1,000"]),
        (";", ["0,5", "1,234"], [0.5, 1.234]),
        ("\t", ["0,5", "1,234"], [0.5, 1.234]),
        ("\t", ["1,234", "15"], ["1,234", "15"]),
        (",", ["yes", "No", "nan", "1", "0.0"], [True, False, None, True, False]),
        (",", ["True", "NaN", "False"], [True, None, False]),
        (";", ["WAHR", "FALSCH"], [True, False]),
        (",", ["Y", "n"], [True, False]),
        (",", ["y", "y"], ["y", "y"]),
        (",", ["no", "left", "right"], ["no", "left", "right"]),
        (",", ["1.0", "nan", "0.0"], [1, None, 0]),
        (",", ["3", "nan"], [3.0, float("nan")]),
        (",", ['"1,200.5"', "7", '"2,000"'], [1200.5, 7.0, 2000.0]),
        (",", ['"1,200,000"', '"2,000"'], [1200000, 2000]),
        (";", ["1,200.5", "3.25"], [1200.5, 3.25]),
        (";", ["1.200,5", "2.000", "\u22121"], [1200.5, 2000.0, -1.0]),
        (";", ["1 200,5", "1\u202f000"], [1200.5, 1000.0]),
        (";", ["1'200.5"], [1200.5]),
        (";", ["1.234", "2.500"], [1.234, 2.5]),
    ],
)
def test_a_column_gets_the_type_of_all_its_cells(read, delimiter, cells, expected):
    rows = read("\n".join(f"id{delimiter}{cell}" for cell in ["x", *cells]))
    assert repr([row.cells["x"] for row in rows]) == repr(expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "expected a header row with the columns id, x"),
        ("id,y\n1,2", "expected a header row with the columns id, x"),
        ("id,x,X\n1,2,3", "row 1 names the column 'x' twice"),
        ("id,x\n1,2\n1,2,3", "row 3 has more cells"),
        ('id,x\n1,"open\n2,b\n', "row 2 opens a quote"),
        ("id,x\n1," + "long" * 50_000, "row 2 is not valid CSV"),
        ("id,x\n1,True\n2,maybe\n3,no", "row 3: 'maybe' in the column 'x' is neither true"),
        ("id,x\n1,0\n2,1\n3,?", "row 4: '.' in the column 'x' is neither true"),
        ("id,x,success\n1,,0\n2,,partly\n3,,?", "row 3: 'partly' in the column 'success'"),
        (b"id,x\n1,\x81", "expected text in UTF-8"),
    ],
    ids=lambda value: ascii(value[:14]),
)
def test_a_bad_table_is_refused_with_its_row(read, content, cause):
    with pytest.raises(rr.DataError, match=rf"t\.csv: {cause}"):
        read(content)


@settings(max_examples=400)
@given(
    st.binary(max_size=8)
    | st.one_of(
        mutations('title\nid;x;note\r\n1;0,5;"a;\nb"\r\n2;1e3;é\r\n'.encode(encoding))
        for encoding in ("utf-8", "utf-16")
    )
)
def test_any_bytes_give_whole_rows_or_a_data_error(read, data):
    try:
        rows = read(data)
    except rr.DataError:
        return
    assert all(row.cells.keys() == rows[0].cells.keys() >= {"id", "x"} for row in rows)


@pytest.fixture
def table(tmp_path):
    return lambda text: Table(rr.locate(rewrite(tmp_path / "t.csv", text.encode())))


def test_the_name_of_a_column_can_show_that_its_words_are_flags(table):
    found = table("n,success,grade\n1,N,fail\n2,failure,fail\n3,1,pass")
    assert found.values("success") == [False, False, True]
    assert found.values("grade") == ["fail", "fail", "pass"]


@pytest.mark.parametrize(("other", "expected"), [("0.5", 1234), ("0,5", 1.234)])
def test_another_column_settles_what_a_comma_means(table, other, expected):
    assert table(f"a\tb\n1,234\t{other}").array("a").tolist() == [expected]


@pytest.mark.parametrize(
    "content",
    [
        "t,x,y\n1,0.5,a\n2,1.5,b",
        "# t, x, y\n1, 0.5, a\n2, 1.5, b",
        "Run 3; left arm\nfps,30\n\nT,X,Y,\n1,0.5,a,\n,,,\nT,X,Y,\n2,1.5,b,",
        "Run 3, left arm;;\nt;x;y\n1;0,5;a\n2;1,5;b",
        "sep=|\nt|x|y\n1|0.5|a\n2|1.5|b",
        ",t,x,y\n0,1,0.5,a\n1,2,1.5,b",
    ],
)
def test_a_header_is_found_without_knowing_its_names(table, content):
    found = table(content)
    arrays = {name: found.array(name) for name in found.columns}
    assert {name: (array.dtype.kind, array.tolist()) for name, array in arrays.items()} == {
        "t": ("i", [1, 2]),
        "x": ("f", [0.5, 1.5]),
        "y": ("O", ["a", "b"]),
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2\n3,4\n5,6", "expected a header row"),
        ("a,b\n1,2\n1,2x\n1,3", "row 3: '2x' in the column 'b' is no number"),
        ('a,b\n1,12\n1,"1,200"', "row 3: '1,200' .* decimals or thousands"),
    ],
)
def test_an_array_is_never_guessed(table, content, cause):
    with pytest.raises(rr.DataError, match=cause):
        table(content).array("b")
