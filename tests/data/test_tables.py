import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evo_nas.data.table import holds_classes, read_table
from evo_nas.data.table_encoder import TableEncoder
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
        "," + CLEAN.replace("\n", "\n7,").removesuffix("7,"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(text):
    table = read(text)
    pd.testing.assert_frame_equal(table.features.reset_index(drop=True), EXPECTED)
    assert table.target.tolist() == ["yes", "no", "None"]


def test_na_in_a_text_column_is_missing_unless_the_column_is_named_as_text():
    text = CLEAN.replace("yes", "NA")
    assert read(text).target.isna().tolist() == [True, False, False]
    assert read(text, text=["label"]).target.tolist() == ["NA", "no", "None"]


def test_gzip_is_read():
    assert read(gzip.compress(CLEAN.encode()), "t.csv.gz").features["count"].sum() == 2040


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("2000", "lots"), "column 'count' has 'lots' on line 3"),
        (CLEAN.replace("10", "10 kg").replace("2000", "20 kg"), "'10 kg' on line 2"),
        (CLEAN.replace("1.5", "$1.5").replace("-0.25", "12%"), r"'\$1.5' on line 2"),
        ("a,label\n5.1 mg/dL,x\n36 months,y\nUSD 9,x\n", "'5.1 mg/dL' on line 2"),
        ('a,tags,label\n1.234,"1,2",x\n', "other numbers have points"),
        (CLEAN.replace("yes", '"yes').replace("None", '"None'), "line 2.*unclosed quote"),
        (CLEAN.replace("2000", "2_000"), "'2_000' on line 3"),
        (EUROPEAN.replace("1,5", "1.5"), "'1.5' on line 2"),
        ("a;label\n1,234;x\n5,678;y\n", "decimals or thousands"),
        ("a;label\n999;x\n2.000;y\n", "'2.000' on line 3, where '.' may mark"),
        ("a,label\n" + "unknown,x\n" * 9 + "1.5,y\n2.5,y\n", "'unknown' on line 2"),
        (CLEAN.replace("blue,", ""), "line 3 has 3 values"),
        (CLEAN.replace("1.5", "1,5"), "line 2 has 5 values"),
        ("My survey\n" + CLEAN, "must be the header"),
        (CLEAN.replace("blue", '"blue'), "line 3"),
        (CLEAN.replace("None", '"None') + "1,2,red,no\n", "line 4.*unclosed quote"),
        (CLEAN.replace("count", "label"), "two columns named 'label'"),
        (CLEAN.replace("label", "LABEL"), "did you mean LABEL"),
        ("a,b,label\n1,x,x\n2,y,y\n", "'b' is a copy of the target"),
        ("size,label\n", "at least one row"),
        ("", "at least one row"),
        (CLEAN.replace("red", "rød").encode("latin-1"), "not UTF-8"),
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
    types = {"size": True, "code": False}
    table = read("code,extra,size\n01,?!,2\n", target=None, like=types)
    assert table.features.iloc[0].to_dict() == {"size": 2.0, "code": "01"}
    with pytest.raises(InputError, match="'size' has 'big'"):
        read("code,size\nA,big\n", target=None, like=types)
