import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from evo_nas import api
from evo_nas.errors import InputError
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.enas.genotype import Enas
from evo_nas.spaces.skeleton import Skeleton
from evo_nas.training.classifier import Classifier


@pytest.fixture
def train(run, genotypes):
    Architecture(Enas(3), genotypes(1)[0], Skeleton(4, 1, 1, (3, 6, 10), 3)).save("a.json")
    return lambda root: run(
        "retrain", "architecture=a.json", "data=folder", f"data.path={root}", "out=model"
    )


@pytest.fixture
def model(train, photos):
    photos()
    train("photos")


def test_a_second_predict_into_one_folder_is_refused_while_the_first_works(model, monkeypatch):
    predict = Classifier.predict

    def interrupted(*arguments):
        with pytest.raises(InputError, match="another predict"):
            api.predict("model", "photos/blue", out="labels")
        return predict(*arguments)

    monkeypatch.setattr(Classifier, "predict", interrupted)
    api.predict("model", "photos/red", out="labels")
    with pytest.raises(InputError, match="overwritten"):
        api.predict("model", "photos/blue", out="labels")
    assert pd.read_csv("labels/predictions.csv")["path"].str.contains("red").all()


def test_pipes_are_named_and_escape_codes_stay_text(model, run, capsys):
    Path("new").mkdir()
    os.mkfifo("new/pipe\x1b[2J.jpg")
    os.mkfifo("new/bare")
    shutil.copy("photos/red/0.png", "new/\x1b]0;title\x07.png")
    for source in ("new", "new/bare"):
        with pytest.raises(InputError, match="is a pipe"):
            api.predict("model", source, out="labels")
    capsys.readouterr()
    run("predict", "model=model", "input=new", "out=labels", "skip_unreadable=true")
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and r"\x1b]0;title\x07.png" in printed
    assert Path(pd.read_csv("labels/predictions.csv")["path"].item()).is_file()


def test_wide_grey_files_are_scaled_as_in_training(train, arrays):
    for number, image in enumerate(arrays["x_train"][:40, ..., 0]):
        Path(f"wide/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint16) * 16).save(f"wide/{number % 2}/{number}.png")
    train("wide")
    assert len(pd.read_csv("model/splits.csv")) == 40
    dark = arrays["x_test"][0, ..., 0] // 8
    Image.fromarray(dark.astype(np.uint16) * 16).save("dark.png")
    wide, plain = (api.predict("model", source).table for source in ("dark.png", dark[None]))
    pd.testing.assert_series_equal(wide["confidence"], plain["confidence"])
