import onnx
import pytest
import torch

from evo_nas.spaces import runtime
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.skeleton import Skeleton


@pytest.mark.parametrize(("shape", "stride"), [((3, 8, 8), 1), ((1, 37, 21), 4), ((5, 1, 7), 1)])
def test_the_onnx_model_gives_torchs_logits_at_any_batch_size(shape, stride, children):
    for genotype in children(3):
        network = Architecture(genotype, Skeleton(6, 1, stride, shape, 4)).build()
        network.set_normalisation(torch.rand(shape[0]), 0.5 + torch.rand(shape[0]))
        for weight in network.parameters():
            weight.data += 0.1 * torch.randn(weight.shape)
        network(torch.rand(16, *shape))
        model = runtime.to_onnx(network.eval())
        onnx.checker.check_model(model, full_check=True)
        for size in (1, 7):
            images = torch.rand(size, *shape)
            (logits,) = runtime.open_session(model).run(None, {"images": images.numpy()})
            torch.testing.assert_close(torch.tensor(logits), network(images), atol=1e-4, rtol=1e-4)
