import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from evo_nas.edl.model import FeatureModel
from evo_nas.edl.phases import Phases
from evo_nas.stages import feature_rows

TABLE = ("data=table", "data.path=table.csv", "data.target=kind", "widths=[4,2]")
FEATURES = ["edl0", "edl1"]


def written(folder="run"):
    return pd.read_csv(Path(folder, "features.csv"))


def test_images_give_a_row_each_in_order_with_curves_and_pictures(run, npz, arrays):
    run("features", *npz(classes=np.array(["r", "g", "b"])), "widths=[8,2]", "out=run")
    assert list(written()) == [*FEATURES, "label", "split"]
    assert "".join(written()["label"]) == "rgb" * 70
    assert written()["split"].tolist() == ["train"] * 180 + ["test"] * 30
    rows = np.concatenate([arrays["x_train"], arrays["x_test"]]).reshape(210, -1) / 255
    expected = FeatureModel.load("run/model.pt").edl.transform(rows)
    np.testing.assert_allclose(written()[FEATURES], expected, atol=1e-5)
    curves = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert {"layer1/sampled_error", "layer2/divergence", "stack/divergence"} <= set(curves)
    for picture in ("filters.png", "reconstructions.png"):
        assert Path("run", picture).read_bytes().startswith(b"\x89PNG")


def test_a_saved_model_takes_unlabelled_images_and_refuses_other_kinds(run, npz, arrays, refusal):
    run("features", *npz(), "widths=[2]", "out=run")
    alone = {"y_train": None, "x_test": None, "y_test": None}
    run("features", "model=run", *npz(x_train=arrays["x_test"], **alone), "out=new")
    np.testing.assert_allclose(written("new"), written()[FEATURES][180:], atol=1e-6)
    rescaled = npz(x_train=arrays["x_test"] / 255, **alone)
    assert "scale them alike" in refusal("features", "model=run", *rescaled)
    assert "the training images are (6, 10, 3)" in refusal("features", "model=run")
    assert "trained on images" in refusal("features", "model=run", "data=table")
    run("evolve", "max_generations=1", "out=evolved")
    assert "of kind 'evolved'" in refusal("features", "model=evolved")


def test_signed_labels_are_written_as_they_are(run, npz, arrays):
    run("features", *npz(y_train=arrays["y_train"] - 1, x_test=None, y_test=None), "out=run")
    assert written()["label"].tolist() == [-1, 0, 1] * 60


def test_a_sweep_drops_every_listed_column_in_every_job(run, table):
    run("features", *TABLE, "data.drop=price,noise", "-m", "seed=1,2", "out=sweep")
    models = [FeatureModel.load(path) for path in Path("sweep").glob("*/model.pt")]
    assert [list(model.encoder.columns) for model in models] == [["length (mm)", "colour"]] * 2


def test_a_table_keeps_its_rows_and_its_target_stays_text(run, table):
    table.loc[5, "kind"] = None
    table.to_csv("table.csv", index=False)
    run("features", *TABLE, "out=run")
    assert written()["kind"].equals(table["kind"].replace("=short", "'=short"))
    assert (written()["split"] == "test").sum() == pytest.approx(60, abs=15)


def test_labels_come_back_as_spelt_and_copies_of_a_row_share_a_side(run, table):
    labels = ["007", "3.10", "NA", "1234567890123456789"] * 75
    pd.concat([table[:100]] * 3).assign(kind=labels).to_csv("table.csv", index=False)
    run("features", *TABLE, "out=run")
    assert pd.read_csv("run/features.csv", dtype=str, na_filter=False)["kind"].tolist() == labels
    sides = written()["split"].tolist()
    assert sides == sides[:100] * 3 and set(sides) == {"train", "test"}


def test_new_rows_leave_the_others_on_their_side(run, table):
    run("features", *TABLE, "out=all")
    table[10:].to_csv("table.csv", index=False)
    run("features", *TABLE, "out=fewer")
    assert (written("all")["split"][10:].to_numpy() != written("fewer")["split"]).sum() <= 6


def test_the_names_of_images_follow_the_other_columns(run, npz, monkeypatch):
    load, names = feature_rows.image_rows_to_train_on, [f"{row}.png" for row in range(210)]

    def named(data):
        rows, encoder = load(data)
        return replace(rows, names=names), encoder

    monkeypatch.setattr(feature_rows, "image_rows_to_train_on", named)
    run("features", *npz(), "widths=[2]", "out=run")
    assert list(written()) == [*FEATURES, "label", "split", "path"]
    assert written()["path"].tolist() == names


def test_the_target_never_reaches_the_features(run, table):
    run("features", *TABLE, "out=a")
    table.assign(kind=np.roll(table["kind"], 1)).to_csv("table.csv", index=False)
    run("features", *TABLE, "out=b")
    assert written("a")[FEATURES].equals(written("b")[FEATURES])


@pytest.mark.parametrize("target", ["kind", "price"])
def test_fine_tuning_sees_nothing_of_the_rows_marked_as_test(target, run, table, monkeypatch):
    options = (*TABLE, f"data.target={target}", "edl.finetune_epochs=1")
    run("features", *options, "out=a")
    held = written("a")["split"] == "test"
    # Rows are split by their values, which are about to change.
    monkeypatch.setattr(feature_rows, "split_table", lambda *_: [np.flatnonzero(~held)])
    table.loc[held, "noise"] = 99.0
    table.loc[held, target] = np.roll(table.loc[held, target], 1)
    table.to_csv("table.csv", index=False)
    run("features", *options, "out=b")
    assert written("a")[FEATURES][~held].equals(written("b")[FEATURES][~held])
    run("features", *options, "edl.finetune_epochs=0", "out=c")
    assert not written("c")[FEATURES][~held].equals(written("b")[FEATURES][~held])


def test_a_saved_model_takes_a_table_in_another_order_and_locale(run, table):
    run("features", *TABLE, "out=run")
    new = table.iloc[[7, 3], ::-1]
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    run("features", "model=run", "data=table", "data.path=new.csv", "out=new")
    np.testing.assert_allclose(
        written("new")[FEATURES], written()[FEATURES].iloc[[7, 3]], atol=1e-6
    )
    assert list(written("new")) == [*FEATURES, "kind"]


def test_amounts_come_back_as_numbers_and_unknown_categories_are_named(run, table, capsys):
    run("features", *TABLE, "data.target=price", "out=run")
    new = table.assign(price=-table["price"], colour="rot")
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    run("features", "model=run", "data=table", "data.path=new.csv", "out=new")
    assert written("new")["price"].equals(new["price"])
    assert "training knew in: colour." in capsys.readouterr().out


def test_the_papers_preset_runs(run):
    run("features", "experiment=paper_edl", "out=run")
    assert json.loads(Path("run/metrics.json").read_text())["widths"] == [150, 100, 50]


def test_an_interrupted_run_ends_exactly_as_a_whole_one(run, table, monkeypatch):
    run("features", *TABLE, "out=whole")
    contrast, trained = Phases.contrast, []

    def interrupted(phases, *arguments):
        trained.append(phases.name)
        if trained == ["layer1", "layer2"]:
            raise KeyboardInterrupt
        return contrast(phases, *arguments)

    monkeypatch.setattr(Phases, "contrast", interrupted)
    with pytest.raises(SystemExit):
        run("features", *TABLE, "out=parts")
    run("features", "resume=true", "out=parts")
    assert trained == ["layer1", "layer2", "layer2"]
    assert written("parts").equals(written("whole"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("widths=[0]", "at least 1"),
        ("widths=[4] precision=0.9", "not both"),
        ("model=absent widths=[3]", "takes no widths"),
        ("data=table data.path=table.csv data.size=8", "data.size is for images"),
        ("data.drop=a", "add data=table to use data.drop"),
        ("model=absent", "absent does not exist"),
        ("data=table data.path=table.csv edl.finetune_epochs=1", "needs labels"),
        ("data=table data.path=table.csv data.target=kidn", "did you mean kind?"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_made(arguments, cause, refusal, table):
    assert cause in refusal("features", "out=run", *arguments.split())
    assert not Path("run").exists()


def test_a_folder_gives_a_row_for_each_file_in_name_order(run, photos):
    run("features", *photos(), "out=run")
    labels = pd.read_csv("run/features.csv")["label"].tolist()
    assert labels == ["blue"] * 30 + ["green"] * 30 + ["red"] * 30
