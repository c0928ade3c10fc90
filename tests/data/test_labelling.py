"""Labels, splits and groups from tables and from paths."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from evo_nas.config.schema import DataConfig
from evo_nas.errors import InputError
from evo_nas.stages.images import load_splits


def listed(root="photos", **options):
    """The splits.csv that these settings give."""
    load_splits(DataConfig("folder", root, **options), progress=False).save(Path("out"))
    return pd.read_csv("out/splits.csv", dtype=str, keep_default_na=False)


@pytest.fixture
def flat(photos):
    """Images in photos/all/, and their table."""
    photos(classes=["all"] * 3)
    labels = ["01", "001", "NA"] * 30
    return pd.DataFrame({"path": [f"all/{n}.png" for n in range(90)], "label": labels})


@pytest.mark.parametrize(
    "spelling",
    ["all/{}.png", "all\\{}.png", "./all/{}.png", "all/{}", "{}", "{}.PNG", "photos/all/{}.png"],
)
def test_a_table_may_spell_its_paths_in_the_usual_ways(spelling, flat):
    rows = {"id": [spelling.format(n) for n in range(90)], "Class": flat["label"]}
    pd.DataFrame(rows).to_csv("labels.csv", index=False)
    found = listed(labels="labels.csv", path_column="id", target="class")
    assert dict(found[["path", "label"]].values) == dict(flat.values)


def test_an_edited_splits_file_is_used_again(photos):
    photos(classes=("=red", "-green", "blue"))
    first = listed()
    assert first["split"].value_counts().to_dict() == {"train": 66, "test": 18, "validation": 6}
    first.loc[first["split"].eq("train").idxmax(), "split"] = "test"
    first.to_csv("edited.csv", index=False)
    pd.testing.assert_frame_equal(listed(labels="edited.csv", split_seed=5), first)


def test_every_fault_of_a_table_is_named(flat):
    flat["split"] = ""
    shutil.copy("photos/all/3.png", "photos/all/3.jpg")
    faults = [["gone.png", "01", ""], ["5.png", "01", ""], ["3", "01", ""], ["6", "01", "later"]]
    pd.concat([flat, pd.DataFrame(faults, columns=flat.columns)]).to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match="4 faults") as refusal:
        listed(labels="labels.csv")
    causes = (
        "92: there is no image gone.png",
        "label 01, but NA on line 7",
        "3.jpg or",
        "split later",
    )
    assert all(cause in str(refusal.value) for cause in causes)
    with pytest.raises(InputError, match=r"no column lable.*did you mean label"):
        listed(labels="labels.csv", target="lable")


def test_unlisted_unlabelled_and_excluded_files_are_left_out(flat):
    flat.loc[20, "label"] = ""
    flat[:80].to_csv("labels.csv", index=False)
    assert len(listed(labels="labels.csv", exclude="?.png")) == 69


def test_groups_come_from_a_column_or_from_the_paths(flat):
    flat.assign(group=[f"patient {n % 10}" for n in range(90)]).to_csv("labels.csv", index=False)
    found = listed(labels="labels.csv")
    assert (found.groupby(found["path"].str[-5])["split"].nunique() == 1).all()
    found = listed(labels="labels.csv", group=r"/(\d)")
    assert (found.groupby(found["path"].str[4])["split"].nunique() == 1).all()
    assert len(found) == 90 and found["split"].nunique() == 3


def test_a_frame_that_all_groups_share_neither_joins_them_nor_leaks(photos):
    photos()
    for digit in range(10):
        shutil.copy("photos/red/0.png", f"photos/red/blank{digit}.png")
    found = listed(group=r"(\d)\.png")
    assert set(found["split"][found["path"].str.contains(r"blank|/0\.")]) == {"test"}
    assert (found["split"] == "train").sum() > 50


def test_labels_come_from_names_and_the_test_folder_is_kept(photos):
    photos()
    for path in list(Path("photos").glob("*/*.png")):
        split = "test" if int(path.stem) < 9 else "train"
        os.renames(path, f"flat/{split}/{path.parent.name}.{path.name}")
    found = listed("flat", label_pattern=r"(\w+)\.\d+")
    assert set(found["label"]) == {"red", "green", "blue"}
    assert (found["split"] == "test").equals(found["path"].str.startswith("test/"))
    with pytest.raises(InputError, match="captures the split"):
        listed("flat", label_pattern="([a-z]+)")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"group": "("}, "not a regular expression"),
        ({"group": r"\d+"}, "captures nothing"),
        ({"label_pattern": "(cat|dog)"}, "matches no path, such as blue/"),
        ({"label_pattern": "(.)", "labels": "a.csv"}, "keep one"),
        ({"target": "kind"}, "columns of data.labels"),
        ({"labels": "a.csv"}, "a.csv does not exist"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, cause, photos):
    photos(count=9)
    with pytest.raises(InputError, match=cause):
        listed(**options)
