"""torchvision's data sets, from files made here in their published formats."""

import pickle
import struct
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
from torchvision.datasets import cifar, mnist

from evo_nas.data.sources import read_source
from evo_nas.errors import InputError


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*_, **__):
        raise URLError("no network in tests")

    for module in (cifar, mnist):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)


def write_cifar(source, label_key, images, labels, monkeypatch):
    # The checksums are those of the real files.
    monkeypatch.setattr(cifar, "check_integrity", lambda path, _: Path(path).exists())
    folder = Path(source.base_folder)
    folder.mkdir()
    rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    for name, _ in source.train_list + source.test_list:
        (folder / name).write_bytes(pickle.dumps({"data": rows, label_key: labels.tolist()}))
    names = {source.meta["key"]: ["cat", "dog"]}
    (folder / source.meta["filename"]).write_bytes(pickle.dumps(names))


def write_idx(name, images, labels):
    folder = Path(name, "raw")
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        header = struct.pack(">4i", 0x803, *images.shape)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        header = struct.pack(">2i", 0x801, len(labels))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "mnist", "fashion_mnist"])
def test_a_named_data_set_is_read_and_searched(name, monkeypatch, run, capsys):
    shape = (32, 32, 3) if "cifar" in name else (28, 28)
    images = np.random.default_rng(0).integers(256, size=(24, *shape), dtype=np.uint8)
    labels = np.arange(24, dtype=np.uint8) % 2
    if name == "cifar10":
        write_cifar(cifar.CIFAR10, "labels", images, labels, monkeypatch)
    elif name == "cifar100":
        write_cifar(cifar.CIFAR100, "fine_labels", images, labels, monkeypatch)
    else:
        write_idx({"mnist": "MNIST", "fashion_mnist": "FashionMNIST"}[name], images, labels)

    arrays = read_source(name, ".")
    assert np.array_equal(arrays["x_train"][:24], images)
    assert np.array_equal(arrays["x_test"], images)
    assert np.array_equal(arrays["y_test"], labels)
    assert arrays["classes"][1] == {"mnist": "1 - one", "fashion_mnist": "Trouser"}.get(name, "dog")

    run("search", f"data={name}", "data.path=.", "out=run", "trainer.max_epochs=1")
    assert f"flips {'off' if name == 'mnist' else 'on'}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["cifar10", "mnist"])
def test_a_failed_download_is_named(name):
    with pytest.raises(InputError, match="download failed"):
        read_source(name, ".")


def test_capitalised_keys_are_read(arrays):
    np.savez("a.npz", **{key.capitalize(): value for key, value in arrays.items()})
    assert set(read_source("npz", "a.npz")) == set(arrays)


def test_a_file_that_is_cut_short_is_named(npz):
    npz()
    path = Path("images.npz")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        read_source("npz", str(path))
