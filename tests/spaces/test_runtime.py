import onnx
import pytest
import torch

from evo_nas.spaces import runtime
from evo_nas.spaces.architecture import Architecture
from evo_nas.spaces.skeleton import Skeleton


@pytest.mark.parametrize(("shape", "stride"), [((5, 37, 10), 2)])
def test_the_onnx_model_gives_torchs_logits_at_any_batch_size(shape, stride, space, children):
    for genotype in children(1):
        network = Architecture(space, genotype, Skeleton(6, 1, stride, shape, 4)).build()
        network.set_normalisation(torch.rand(shape[0]), 0.5 + torch.rand(shape[0]))
        for weight in network.parameters():
            weight.data += 0.1 * torch.randn(weight.shape)
        network(torch.rand(16, *shape))
        model = runtime.to_onnx(network.eval(), shape)
        assert b"site-packages" not in model.SerializeToString()
        onnx.checker.check_model(model, full_check=True)
        for size in (1, 7):
            images = torch.rand(size, *shape)
            (logits,) = runtime.open_session(model).run(None, {"images": images.numpy()})
            torch.testing.assert_close(torch.tensor(logits), network(images), atol=1e-4, rtol=1e-4)
