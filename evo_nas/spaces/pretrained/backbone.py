"""Loading a timm network, and reading it as our own blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evo_nas.errors import InputError, printable
from evo_nas.spaces.pretrained.blocks import Activation, Backbone, Block, Conv, Gate

FAMILIES = "MobileNetV3, MobileNetV4 (conv), EfficientNet and ResNet"

_ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.Hardswish: "hard_swish",
    nn.SiLU: "silu",
}
# timm's blocks whose layers run in the order in which they are listed.
_PLAIN_BLOCKS = {
    "ConvBnAct",
    "DepthwiseSeparableConv",
    "InvertedResidual",
    "UniversalInvertedResidual",
    "EdgeResidual",
}
_EPSILON_SHARE = 0.01
_WEIGHTS_FILE = "model.safetensors"
_RESNET_BLOCKS = {"BasicBlock", "Bottleneck"}
_WRAPPERS = {"Sequential", "ConvNormAct", "Identity"}

type Weights = dict[str, Tensor]


class _Unsupported(Exception):
    """Holds the part that we cannot express."""


def load_backbone(name: str) -> tuple[Backbone, Weights]:
    """`name` is timm's, or a folder with a model's config.json and weights as the hub has them."""
    # Imported late, because a saved model opens without it.
    import timm

    local = Path(name).expanduser().is_dir()
    source = f"local-dir:{Path(name).expanduser()}" if local else name
    if not local and not timm.is_model(name):
        raise _refusal(name, "is neither a folder nor a timm name")
    try:
        if not local:
            _check_before_download(name)
        network = timm.create_model(source, pretrained=True)
    except InputError:
        raise
    except Exception as error:
        # The hub, its HTTP client and each reader of weights raise errors of their own.
        cause = str(error).partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            printable(
                f"cannot get the weights of {name} ({cause}); set space.backbone= to a folder "
                "that holds them, or space=enas to train from scratch"
            )
        ) from error
    # A folder's path belongs to this machine, so the card's name goes into the saved model.
    card: Any = network.pretrained_cfg
    return describe(network, ".".join(filter(None, [card["architecture"], card.get("tag")])))


def _check_before_download(name: str) -> None:
    import huggingface_hub as hub
    import timm

    with torch.device("meta"):
        network: Any = timm.create_model(name)
    describe(network, name)
    # This fails at once with no network, where the download would retry for most of a minute.
    repository = network.pretrained_cfg.get("hf_hub_id")
    if repository and not hub.try_to_load_from_cache(repository, _WEIGHTS_FILE):
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _WEIGHTS_FILE))


def _refusal(name: str, reason: str) -> InputError:
    return InputError(printable(f"space.backbone={name} {reason}; the families are {FAMILIES}"))


def describe(network: Any, name: str) -> tuple[Backbone, Weights]:
    """The blocks of a timm network up to its pooling, and their weights under our names."""
    try:
        read = list(_blocks(network))
        blocks = tuple(block for block, _ in read)
        if blocks[0].convs[0].inputs != 3:
            raise _Unsupported("input, which is not in colour")
        if blocks[-1].convs[1:] or blocks[-1].residual:
            raise _Unsupported("last block")
    except _Unsupported as part:
        raise _refusal(name, f"is not supported, for its {part}") from None
    card = network.pretrained_cfg
    licence = card.get("license") or "unknown"
    backbone = Backbone(name, licence, tuple(card["mean"]), tuple(card["std"]), blocks)
    return backbone, {
        f"{index}.{part}.{key}": weight.detach()
        for index, (_, parts) in enumerate(read)
        for part, module in parts.items()
        for key, weight in module.named_parameters(recurse=False)
    }


type _Read = tuple[Block, dict[str, nn.Module]]


def _kind(module: nn.Module) -> str:
    return type(module).__name__


def _blocks(network: Any) -> Iterator[_Read]:
    if _kind(network) == "ResNet":
        yield _read([network.conv1, network.bn1, network.act1, network.maxpool])
        for stage in network.layer1, network.layer2, network.layer3, network.layer4:
            yield from map(_resnet_block, stage)
        yield Block(()), {}
    elif _kind(network) in ("MobileNetV3", "EfficientNet"):
        yield _read([network.conv_stem, network.bn1])
        for stage in network.blocks:
            if strange := {_kind(block) for block in stage} - _PLAIN_BLOCKS:
                raise _Unsupported(min(strange))
            # MobileNetV4 spells a block with hidden channels as two bare convolutions.
            if [(_kind(block), block.has_skip) for block in stage] == [("ConvBnAct", False)] * 2:
                yield _read(layer for block in stage for layer in block.children())
            else:
                yield from (_read(block.children(), bool(block.has_skip)) for block in stage)
        if _kind(network) == "EfficientNet":
            yield _read([network.conv_head, network.bn2])
    else:
        raise _Unsupported(f"class {_kind(network)}")


def _resnet_block(module: Any) -> _Read:
    if _kind(module) not in _RESNET_BLOCKS:
        raise _Unsupported(_kind(module))
    block, parts = _read(
        (each for each in module.children() if each is not module.downsample), True
    )
    *convs, last = block.convs
    block = replace(block, convs=(*convs, replace(last, activation="none")))
    if module.downsample:
        shortcut, more = _read([module.downsample])
        block = replace(block, shortcut=shortcut.convs[0])
        parts |= {name.replace("convs.0", "shortcut"): part for name, part in more.items()}
    return replace(block, activation=last.activation), parts


def _layers(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        if _kind(module) not in _WRAPPERS:
            yield module
        if _kind(module) in _WRAPPERS or isinstance(module, nn.BatchNorm2d):
            yield from _layers(module.children())


def _read(modules: Iterable[nn.Module], residual: bool = False) -> _Read:
    convs: list[Conv] = []
    parts: dict[str, nn.Module] = {}
    gate, max_pool = None, False
    layer: Any
    for layer in _layers(modules):
        if type(layer) is nn.Conv2d:
            parts[f"convs.{len(convs)}"] = layer
            convs.append(_conv(layer))
        elif isinstance(layer, nn.BatchNorm2d):
            parts[f"convs.{len(convs) - 1}.norm"] = layer
            convs[-1] = replace(convs[-1], epsilon=_epsilon(layer))
        elif type(layer) in _ACTIVATIONS:
            convs[-1] = replace(convs[-1], activation=_ACTIVATIONS[type(layer)])
        elif _kind(layer) == "SqueezeExcite" and type(layer.act1) in _ACTIVATIONS:
            hard = isinstance(layer.gate, nn.Hardsigmoid)
            gate = Gate(layer.conv_reduce.out_channels, _ACTIVATIONS[type(layer.act1)], hard)
            parts |= {"gate.squeeze": layer.conv_reduce, "gate.excite": layer.conv_expand}
        elif type(layer) is nn.MaxPool2d:
            max_pool = True
        else:
            raise _Unsupported(_kind(layer))
    block = Block(tuple(convs), gate, residual, max_pool=max_pool)
    if len({convs[index].outputs for index in block.hidden}) > 1:
        raise _Unsupported("uneven hidden widths")
    return block, parts


def _epsilon(norm: Any) -> float:
    """A channel that hardly fires on the user's images must not be amplified when it does.

    With timm's epsilon, MobileNetV3-large lost 16 points between training and evaluation mode.
    """
    typical = 0 if norm.running_var.is_meta else norm.running_var.median().item()
    return max(norm.eps, float(f"{_EPSILON_SHARE * typical:.2g}"))


def _conv(layer: nn.Conv2d) -> Conv:
    kernel, depthwise = layer.kernel_size[0], layer.groups > 1
    if depthwise and not layer.groups == layer.in_channels == layer.out_channels:
        raise _Unsupported("grouped convolutions")
    if layer.padding != (kernel // 2,) * 2 or layer.dilation != (1, 1) or layer.bias is not None:
        raise _Unsupported("convolutions' padding or bias")
    return Conv(layer.in_channels, layer.out_channels, kernel, layer.stride[0], depthwise)
