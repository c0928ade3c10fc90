import html
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from evo_nas import cli
from evo_nas.training.classifier_module import ClassifierModule

CLASSES = ("=1+1", "<b>緑 &amp;", "blue, 'dark'")
ROOT = "my photos, [v=2] (é) ~"


def test_a_folder_becomes_a_model_that_ships(run, photos, arrays, capsys):
    data = photos(ROOT, CLASSES)
    shutil.copy(Path(ROOT, CLASSES[0], "0.png"), "stranger.png")
    recall = "recall.target=0.9", f"recall.of={CLASSES[2]}"
    run("run", *data, "out=out", "trainer.max_epochs=12", "search.max_epochs=4", *recall)
    assert "Next: evo-nas predict model=out" in capsys.readouterr().out
    metrics = json.loads(Path("out/metrics.json").read_text())
    assert metrics["test_accuracy_low"] < 0.9 < metrics["test_accuracy"]
    assert all(isinstance(value, int | float) for value in metrics.values())

    session = onnxruntime.InferenceSession("out/model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    images = arrays["x_test"].transpose(0, 3, 1, 2).astype(np.float32) / 255
    (logits,) = session.run(None, {"images": images})
    assert [classes[i] for i in logits.argmax(1)] == [CLASSES[i] for i in arrays["y_test"]]

    Path("@new/deep").mkdir(parents=True)
    for number in range(3):
        Image.fromarray(arrays["x_test"][number]).save(f"@new/deep/{number}.png")
    run("predict", "model=out", "input=@new", "out=labels")
    table = pd.read_csv("labels/predictions.csv")
    assert table["path"].tolist() == [f"'@new/deep/{number}.png" for number in range(3)]
    assert table["label"].tolist() == ["'=1+1", *CLASSES[1:]]
    confidences = torch.tensor(logits[:3]).softmax(1).amax(1)
    assert table["confidence"].tolist() == pytest.approx(confidences.tolist(), abs=1e-3)

    page = Path("out/report.html").read_text()
    assert CLASSES[1] not in page and CLASSES[1] in html.unescape(page)
    assert f"{metrics['test_accuracy']:.1%}" in page and "final round" in page
    assert all(source == "data:" for source in re.findall(r'(?:src|href)="(.{5})', page))
    snippet = html.unescape(re.search(r"<pre>(.*?)</pre>", page, re.DOTALL)[1])
    capsys.readouterr()
    exec(snippet.replace("photo.jpg", "stranger.png").replace("model.onnx", "out/model.onnx"), {})
    assert capsys.readouterr().out == "=1+1\npassed\n"
    assert table["flagged"].tolist() == [False, False, True]

    model = onnx.load("out/model.onnx")
    assert len({node.name for node in model.graph.node} - {""}) == len(model.graph.node)
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    assert {"kernel_shape" in [each.name for each in node.attribute] for node in convolutions} == {
        True
    }
    second = cv2.dnn.readNetFromONNX("out/model.onnx")
    second.setInput(images)
    np.testing.assert_allclose(second.forward(), logits, atol=1e-3)


def test_the_report_shows_the_mistakes_among_many_classes(run, npz, arrays):
    data = npz(y_train=np.arange(180) % 30, y_test=np.arange(30))
    run(
        "run",
        *data,
        "out=out",
        "space=nasbench201",
        "space.blocks=null",
        "trainer.max_epochs=1",
        "ga.finalists=0",
    )
    page = Path("out/report.html").read_text()
    assert page.count("taken for") == 24
    assert 'alt="Confusion matrix"' in page
    assert "final round" not in page


def test_resuming_skips_what_is_finished_and_ends_as_a_whole_run(run, npz, monkeypatch, capsys):
    run("run", *npz(), "out=whole")

    def stop(module, *_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(ClassifierModule, "on_train_epoch_end", lambda m: m.current_epoch and stop(m))
        run("run", *npz(), "out=parts")
    assert re.findall("To continue: (.*)", capsys.readouterr().err) == [
        "evo-nas run resume=true out=parts"
    ]
    searched = Path("parts/search/architecture.json").stat().st_mtime_ns
    cli.main(["run", "resume=true", "out=parts"])
    assert Path("parts/model.onnx").read_bytes() == Path("whole/model.onnx").read_bytes()
    assert Path("parts/search/architecture.json").stat().st_mtime_ns == searched
    retrained = Path("parts/retrain/model.pt").stat().st_mtime_ns
    Path("parts/search/scores.csv").write_text("")
    cli.main(["run", "resume=true", "out=parts"])
    assert Path("parts/retrain/model.pt").stat().st_mtime_ns == retrained
    assert (
        Path("parts/search/scores.csv").read_text() == Path("whole/search/scores.csv").read_text()
    )
    searched = Path("parts/search/architecture.json").stat().st_mtime_ns
    cli.main(["run", "resume=true", "out=parts", "trainer.max_epochs=5"])
    assert len(pd.read_csv("parts/retrain/history.csv")) == 5
    assert Path("parts/search/architecture.json").stat().st_mtime_ns == searched


def test_a_path_alone_is_answered_with_the_source_that_reads_it(photos, npz, refusal):
    for source, path in (photos(), npz()):
        assert f"add {source} to" in refusal("run", path)


def test_resuming_with_another_class_names_it(run, photos, refusal):
    run("search", *photos(), "out=out")
    Path("photos/red").rename("photos/rose")
    quiet = "trainer.enable_progress_bar=false"
    assert "classes has changed: red, rose" in refusal("search", "resume=true", "out=out", quiet)
    assert "space.name was enas" in refusal("search", "resume=true", "out=out", "space=nasbench201")


def test_a_grey_model_exports_and_names_the_files_it_cannot_label(
    run, npz, arrays, capsys, refusal
):
    data = npz(x_train=arrays["x_train"][..., 0], x_test=arrays["x_test"][..., 0])
    run("search", *data, "out=search")
    run("retrain", *data, "architecture=search/architecture.json", "out=model")
    run("export", "model=model")
    shutil.copytree("model", "release")
    cli.main(["retrain", "resume=true", "out=model", "trainer.max_epochs=4"])
    shutil.copytree("model", "folder.onnx")
    run("export", "model=folder.onnx", "out=longer")
    exported = [Path(each, "model.onnx").read_bytes() for each in ("model", "longer", "release")]
    assert exported[0] == exported[1] != exported[2]
    assert "give the run's folder" in refusal("predict", "model=model/model.onnx", "input=new")
    assert "may be of another model" in refusal("export", "model=model", "out=release")
    assert Path("release/model.onnx").read_bytes() == exported[2]
    Path("new").mkdir()
    Image.new("RGB", (50, 70), "red").save("new/good.jpg")
    Path("new/bad.jpg").touch()
    with pytest.raises(SystemExit):
        run("predict", "model=model", "input=new", "out=labels")
    assert "\n  new/bad.jpg: not an image" in capsys.readouterr().err
    run("predict", "model=model", "input=new", "out=labels", "skip_unreadable=true")
    assert pd.read_csv("labels/predictions.csv")["path"].tolist() == ["new/good.jpg"]
    assert "overwritten" in refusal("predict", "model=model", "input=new/good.jpg", "out=labels")
