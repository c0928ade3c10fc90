"""What leaves evo_nas must give the answers that it gave here."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import SqueezeExcitation

from evo_nas.data.folder.decode import decode_all
from evo_nas.data.images import resized
from evo_nas.data.preparation import Preparation
from evo_nas.spaces import runtime


def test_opencv_gives_torchs_logits_through_gates_and_swishes():
    nn = torch.nn
    network = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.Hardswish(), SqueezeExcitation(8, 4, nn.ReLU, nn.Hardsigmoid)),
        *(nn.Conv2d(8, 8, 1), nn.SiLU(), SqueezeExcitation(8, 4, nn.SiLU, nn.Sigmoid)),
        *(nn.Flatten(), nn.Linear(8 * 4 * 4, 3)),
    )
    model, images = runtime.to_onnx(network.eval(), (3, 6, 6)), torch.rand(3, 3, 6, 6)
    second = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))
    second.setInput(images.numpy())
    np.testing.assert_allclose(second.forward(), network(images).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("stored", "taken"), [((3, 12, 10), (3, 20, 16)), ((1, 20, 16), (1, 9, 8))]
)
def test_the_snippet_passes_through_the_size_that_training_stored(stored, taken):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 40, 3), np.uint8)).save(
        "photo.jpg"
    )
    (pixels,) = decode_all(["photo.jpg"], stored, Preparation(2))
    trained_on = resized(torch.tensor(pixels).permute(2, 0, 1)[None], taken[1:]) / 255
    limit = Image.MAX_IMAGE_PIXELS
    exec(Preparation(2).snippet(stored, taken), names := {})
    Image.MAX_IMAGE_PIXELS = limit
    np.testing.assert_allclose(names["images"], trained_on, atol=1.01 / 255)
