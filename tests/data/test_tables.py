import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evo_nas.data.table import read_table
from evo_nas.data.table_encoder import TableEncoder
from evo_nas.data.tables.cells import read_cells
from evo_nas.data.tables.split import row_keys
from evo_nas.data.tables.target import as_classes, holds_classes
from evo_nas.errors import InputError

CLEAN = "size,count,colour,label\n1.5,10,red,yes\n-0.25,2000,blue,no\n,30,red,None\n"
EXPECTED = pd.DataFrame(
    {"size": [1.5, -0.25, np.nan], "count": [10.0, 2000, 30], "colour": ["red", "blue", "red"]}
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, /, name="t.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(name, **{"target": "label"} | options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace("2000", "2.000"),
        CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
        CLEAN.replace("2000", '"2,000"'),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",red", ', "red"'),
        "\n" + CLEAN.replace("yes\n", "yes\n\n,,,\n") + "\n  \n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n,", "\nNA,"),
        CLEAN.replace("\n,", "\n?,"),
        CLEAN.replace("1.5", "15E-1"),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        "My survey\n" + CLEAN,
        "Parts, line 4\n\n" + CLEAN,
        "Survey,,,\nExported,2026-01-05,,\n,,,\n" + CLEAN,
        "Measured,,Seen,\n" + CLEAN,
        "sep=;\r\n" + EUROPEAN,
        "sep=:\n" + CLEAN.replace(",", ":"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Maße in °C\n" + CLEAN).encode("cp1252"),
        CLEAN.replace("label", "LABEL"),
        CLEAN.replace("no\n", "no\nsize,count,colour,label\n"),
        CLEAN + "1.25,2040,,Total\n",
        CLEAN + "Grand total:,2040,,\n",
        CLEAN.replace("1.5", "150%").replace("0.25", "25 %").replace("2000", '"$2,000.00"'),
        EUROPEAN.replace("2000", "2\N{NO-BREAK SPACE}000,00 €"),
        CLEAN.replace("\n,", "\n#DIV/0!,"),
        CLEAN.replace("10,red", "10,RED"),
        CLEAN.replace("10,red", "10,Red."),
        "," + CLEAN.replace("\n", "\n7,").removesuffix("7,"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text):
    table = read(text)
    pd.testing.assert_frame_equal(table.features.reset_index(drop=True), EXPECTED)
    assert table.target.tolist() == ["yes", "no", "None"]


def column(values, delimiter=",", **options):
    """As the feature `a`, beside labels."""
    rows = [f"{value}{delimiter}{'xy'[row % 2]}\n" for row, value in enumerate(values)]
    return read(f"a{delimiter}label\n" + "".join(rows), **options).features["a"]


def labelled(labels, name="label", **options):
    rows = "".join(f"{row * 37 % 101}.5,{label}\n" for row, label in enumerate(labels))
    return read(f"x,{name}\n{rows}", target=name, **options)


@pytest.mark.parametrize(
    "values",
    [
        "3.1 3.10 3.2",
        "3.9 3.10 3.11",
        "01 001 007",
        "008 250.01 NA",
        "NA EU None null",
        "1234567890123456789 1234567890123456788 9999999999999999999",
        "<=50K >50K",
        "1st 2nd 3rd",
        "3G 4G 5G",
        "1 2 3+",
        "2 10 J Q",
        "1.2.10 1.3.11",
        "Aa aa AA",
        "Total Partial",
        "inf sup",
    ],
)
def test_labels_and_categories_are_the_text_that_the_file_has(values):
    values = values.split() * 3
    assert column(values).tolist() == values
    assert labelled(values).target.tolist() == values


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("1 2", [1, 2]),
        ("0.0 1.0", [0.0, 1.0]),
        ("1.0 1 2", [1, 1, 2]),
        ("+1 -1", ["+1", "-1"]),
        ("1.50 2.50", ["1.50", "2.50"]),
        ("1e3 2e3", ["1e3", "2e3"]),
    ],
)
def test_classes_are_numbers_only_where_that_keeps_their_spelling(labels, classes):
    table = labelled(labels.split() * 5)
    assert holds_classes(table.target, "auto")
    assert repr(as_classes(table.target, table.labels).tolist()) == repr(classes * 5)


def test_many_numbered_classes_are_never_taken_for_amounts():
    numbers, random = [*range(1, 27)] * 20, np.random.default_rng(0)
    assert holds_classes(labelled(numbers, "class_id").target, "auto")
    for codes in (numbers, [100 * number for number in numbers]):
        with pytest.raises(InputError, match="26 numbers that may be classes or amounts"):
            holds_classes(labelled(codes, "y").target, "auto")
    assert not holds_classes(labelled(random.normal(500, 90, 520).astype(int)).target, "auto")


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y"),
        *("%d-%m-%Y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y", "%d%b%Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d 02:00:00+02:00", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"),
    ],
)
def test_dates_are_read_in_their_usual_spellings(spelling):
    dates = pd.to_datetime(["2026-05-01", "2025-12-25", "2026-01-02"])
    assert column([*dates.strftime(spelling), "NA"], ";").tolist() == [*dates, pd.NaT]


def test_a_date_becomes_one_number_whatever_its_spelling():
    encoder = TableEncoder.fit(column(["2026-03-01", "2026-03-05"]).to_frame())
    types = TableEncoder.from_builtins(encoder.to_builtins()).types
    new = column(["02/03/2026", "4 March 2026"], like=types, dates="day_first")
    assert encoder.transform(new.to_frame()).tolist() == [[0.25], [0.75]]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a,label\n1.747,x\n2.100,y\n", 1.747),
        ("a;label\n1.747;x\n2.5;y\n", 1.747),
        ("a\tlabel\n1.747\tx\n1.000.000\ty\n", 1747),
        ("a;b;label\n1.747;0,5;x\n2.100;1;y\n", 1747),
        ("a;b;label\n1.747;0,5;x\n0.25;1;y\n", 1.747),
    ],
)
def test_a_point_before_three_digits_is_settled_by_its_column_and_then_the_file(text, value):
    assert read(text).features["a"].iloc[0] == value


@pytest.mark.parametrize(
    ("trained", "resaved"),
    [("True False", "TRUE FALSE"), ("True False", "WAHR FALSCH"), ("007 012", "7 12")],
)
def test_categories_are_known_after_a_spreadsheet_has_saved_them(trained, resaved):
    old = column(trained.split() * 2).to_frame()
    encoder = TableEncoder.fit(old)
    for new in (column(resaved.split() * 2, like=encoder.types).to_frame(), pd.read_csv("t.csv")):
        assert encoder.transform(new).tolist() == encoder.transform(old).tolist()


def test_a_total_is_known_by_its_sums_and_takes_its_subtotals_with_it():
    rows = "".join(f"{'NS'[row // 4]},{row + 1},{row % 2}\n" for row in range(8))
    assert read(f"area,x,label\n{rows}Celkem,36,4\n").left_out == (10,)
    rows = rows.replace("S,5", "N Total,10,2\nS,5") + "S Total,26,2\nGrand Total,36,4\n"
    assert read(f"area,x,label\n{rows}").features["x"].tolist() == [*range(1, 9)]


def test_a_known_category_is_no_total():
    types = TableEncoder.fit(column(["Total", "Part"] * 2).to_frame()).types
    assert len(column(["Part", "Part", "Total"], like=types)) == 3


def test_a_stray_quote_among_tabs_is_a_character():
    notes = ["none", '"as new', "none", 'pipe of 2"', "none", '"open']
    assert column(notes, "\t").tolist() == notes


def test_cells_are_untouched_text_by_line():
    Path("t.csv").write_text('Labels\npath,label\nC:\\new\\1.png,007\n\n"a,b.png", NA\n')
    cells = read_cells(Path("t.csv"))[0]
    assert cells.to_dict("index") == {
        3: {"path": "C:\\new\\1.png", "label": "007"},
        5: {"path": "a,b.png", "label": " NA"},
    }


@given(st.lists(st.text('ab ,;\t"é', max_size=8), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_whatever_a_csv_writer_quotes_comes_back(notes, delimiter):
    text, rows = io.StringIO(), [[str(row), note, "x"] for row, note in enumerate(notes)]
    csv.writer(text, delimiter=delimiter).writerows([["id", "note", "label"], *rows])
    Path("t.csv").write_bytes(text.getvalue().encode())
    assert read_cells(Path("t.csv"))[0].to_numpy().tolist() == rows


def test_twenty_thousand_columns_are_read():
    numbers = np.random.default_rng(0).integers(10**6, size=(3, 20_000)) / 7
    text = pd.DataFrame(numbers).add_prefix("gene_").assign(label=list("aba")).to_csv(index=False)
    assert np.array_equal(read(text).features, numbers)


def test_a_rows_key_follows_from_its_values_alone(table):
    rows = read_table("table.csv").features.assign(no=np.arange(300.0))
    copies = rows[:30].assign(id=rows["id"][:30] + "b", no=np.arange(300.0, 330))
    keys = row_keys(rows)
    assert len(set(keys)) == 300
    both = pd.concat([rows, copies]).iloc[::-1, ::-1]
    assert row_keys(both)[::-1].tolist() == [*keys, *keys[:30]]


def test_gzip_is_read():
    assert read(gzip.compress(CLEAN.encode()), "t.csv.gz").features["count"].sum() == 2040


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2000", "lots"), "column 'count' has 'lots' on line 3"),
        (CLEAN.replace("10", "10 kg").replace("2000", "20 kg"), "'10 kg' on line 2"),
        (CLEAN.replace("-0.25", "(0.25)"), r"'\(0.25\)' on line 3"),
        ("a\tlabel\n1.747\tx\n2.100\ty\n", "'1.747' on line 2, where '.' may mark"),
        ("a,b,label\n850,0.5,x\n1.747,1.5,y\n", "'1.747' on line 3, where '.' may mark"),
        ("a,label\n01/02/2026,x\n03/04/2026,y\n", "data.dates=day_first"),
        ("a,label\n13/02/2026,x\n03/14/2026,y\n", "'03/14/2026' on line 3"),
        ("a,label\n2026-02-01,x\n2026-02-30,y\n", "'2026-02-30' on line 3"),
        ('a,b,label\n1,"two\nlines",x\n2,b,y\n3,b,x\noops,b,y\n', "'oops' on line 6"),
        ('a,b,label\n1,"as new,x\n2,b,y\n3,2",x\n', "line 2 has an unclosed quote"),
        (CLEAN.replace("label\n", "label\nmm,pieces,,\n"), "'mm' on line 2"),
        (CLEAN.replace("count", ""), "column 2 has values but no name"),
        (CLEAN.replace("1.5", "15%"), "'-0.25' on line 3, but its other numbers are in %"),
        ("a,label\n$5,x\n€6,y\n", "'€6' on line 3"),
        (b"PK\3\4workbook", "save it as CSV"),
        ("a,label\n5.1 mg/dL,x\n36 months,y\nUSD 9,x\n", "'5.1 mg/dL' on line 2"),
        ('a,tags,label\n1.234,"1,2",x\n', "other numbers have points"),
        (CLEAN.replace("yes", '"yes').replace("None", '"None'), "line 2.*unclosed quote"),
        (CLEAN.replace("2000", "2_000"), "'2_000' on line 3"),
        (EUROPEAN.replace("1,5", "1.5"), "'-0,25' on line 3"),
        ("a;label\n1,234;x\n5,678;y\n", "decimals or thousands"),
        ("a;label\n999;x\n2.000;y\n", "'2.000' on line 3, where '.' may mark"),
        ("a,label\n" + "unknown,x\n" * 9 + "1.5,y\n2.5,y\n", "'unknown' on line 2"),
        (CLEAN.replace("blue,", ""), "line 3 has 3 values"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 5 values"),
        (CLEAN.replace("blue", '"blue'), "line 3"),
        (CLEAN.replace("None", '"None') + "1,2,red,no\n", "line 4.*unclosed quote"),
        (CLEAN.replace("count", "label"), "two columns named 'label'"),
        (CLEAN.replace("label", "labels"), "did you mean labels"),
        ("a,b,label\n1,x,x\n2,y,y\n", "'b' is a copy of the target"),
        ("size,label\n", "at least one row"),
        ("", "at least one row"),
        (CLEAN.encode() + b"\x81", "not UTF-8"),
    ],
)
def test_a_doubtful_table_gets_a_message_that_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_file_with_no_header_is_refused():
    with pytest.raises(InputError, match="header missing"):
        read("5.1,3.5,rose\n4.9,3.0,iris\n", target=None)


def test_options_settle_what_is_doubtful():
    text = "a;zip;note;label\n1,234;01;7;x\n5,678;1;oops;y\n"
    for decimal, first in ((",", 1.234), (".", 1234)):
        features = read(text, decimal=decimal, text=["zip"], drop=["note"]).features
        assert features.iloc[0].to_dict() == {"a": first, "zip": "01"}


@pytest.mark.parametrize(
    ("labels", "classes"), [("a b a", True), ("3 5.0 5", True), ("0.5 1 2", False)]
)
def test_the_targets_kind_is_told_from_its_values(labels, classes):
    text = "x,label\n" + "".join(f"9,{label}\n" for label in labels.split())
    assert holds_classes(read(text).target, "auto") == classes


def test_encoding_fills_scales_and_ignores_what_cannot_inform():
    train = pd.DataFrame(
        {
            "size": [1.0, 2, 3, 5, np.nan],
            "constant": 7.0,
            "empty": np.nan,
            "id": list("vwxyz"),
            "colour": ["red", "red", "blue", "blue", "rare"],
        }
    )
    new = pd.DataFrame({"colour": ["red", "unseen", None], "size": [np.nan, np.inf, -9]})
    encoder = TableEncoder.from_builtins(TableEncoder.fit(train).to_builtins())
    assert encoder.transform(new).tolist() == [[0.375, 0, 1], [1, 0, 0], [0, 0, 0]]


def test_a_heavy_tail_does_not_flatten_the_rest():
    counts = pd.DataFrame({"bytes": [*range(0, 1000, 10), 1e9]})
    assert np.ptp(TableEncoder.fit(counts).transform(counts)[:-1]) > 0.15


def test_a_column_of_repeated_ids_stays_narrow():
    ids = pd.DataFrame({"user": [f"u{number // 2}" for number in range(20_000)]})
    assert TableEncoder.fit(ids).transform(ids).shape == (20_000, 100)


def test_new_data_is_read_with_the_types_of_the_old():
    types = TableEncoder.fit(read("size,code,label\n1,A,x\n2,A,y\n3,B,x\n").features).types
    table = read("code,extra,size\n01,?!,2\n", target=None, like=types)
    assert table.features.iloc[0].to_dict() == {"size": 2.0, "code": "01"}
    with pytest.raises(InputError, match="'size' has 'big'"):
        read("code,size\nA,big\n", target=None, like=types)
