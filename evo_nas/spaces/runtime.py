"""A stand-alone network as an ONNX model, and its latency in onnxruntime."""

import logging
import statistics
import time
import warnings
from collections.abc import Mapping

import numpy as np
import onnxruntime
import torch
from onnx import GraphProto, ModelProto, helper
from torch import nn

INPUT, OUTPUT = "images", "logits"
# The oldest that torch's exporter writes, for the sake of the runtimes on phones and boards.
OPSET, IR_VERSION = 18, 8
_WINDOWS, _FEWEST_RUNS_A_WINDOW = 5, 3


def _set_gates_apart(graph: GraphProto) -> None:
    """OpenCV 5.1 takes a squeeze-and-excite gate for a swish, and silently gives other logits.

    An Identity between the gate and its product prevents that, and costs no time.
    """
    for place, node in reversed([*enumerate(graph.node)]):
        if node.op_type in ("HardSigmoid", "Sigmoid"):
            gate = node.output[0]
            if not any(node.input[0] in each.input and gate in each.input for each in graph.node):
                node.output[0] = f"{gate}_alone"
                graph.node.insert(place + 1, helper.make_node("Identity", node.output, [gate]))


def _spell_out(graph: GraphProto) -> None:
    """The standard lets a runtime infer these, but many importers for devices do not."""
    shapes = {each.name: list(each.dims) for each in graph.initializer}
    for each in graph.value_info:
        shapes.setdefault(each.name, [side.dim_value for side in each.type.tensor_type.shape.dim])
    for number, node in enumerate(graph.node):
        node.name = f"{node.op_type}_{number}"
        given = {attribute.name for attribute in node.attribute}
        if node.op_type in ("Conv", "ConvTranspose") and "kernel_shape" not in given:
            node.attribute.append(helper.make_attribute("kernel_shape", shapes[node.input[1]][2:]))


def to_onnx(
    network: nn.Module, input_shape: tuple[int, ...], metadata: Mapping[str, str] | None = None
) -> ModelProto:
    # The exporter's notes are about its own insides.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        program = torch.onnx.export(
            network,
            (torch.zeros(2, *input_shape),),
            input_names=[INPUT],
            output_names=[OUTPUT],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # They hold stack traces, and so the paths of this machine, and would double a small file.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    _set_gates_apart(graph)
    _spell_out(graph)
    graph.ClearField("value_info")
    model.ir_version, model.producer_name = IR_VERSION, "evo-nas"
    helper.set_model_props(model, dict(metadata or {}))
    return model


def open_session(model: ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def latency_ms(model: ModelProto, seconds: float = 0.25) -> float:
    """The median time for one image, in the quietest of a few spells that last `seconds` in all."""
    session = open_session(model)
    name, shape = session.get_inputs()[0].name, session.get_inputs()[0].shape[1:]
    feed, medians = {name: np.random.default_rng(0).random((1, *shape), np.float32)}, []
    for _ in range(_WINDOWS):
        times: list[float] = []
        stop = time.perf_counter() + seconds / _WINDOWS
        while (started := time.perf_counter()) < stop or len(times) < _FEWEST_RUNS_A_WINDOW:
            session.run(None, feed)
            times.append(time.perf_counter() - started)
        medians.append(statistics.median(times))
    return 1000 * min(medians)
