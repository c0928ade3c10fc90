"""A stand-alone network as an ONNX model, and its latency in onnxruntime."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, TensorProto, helper

from evo_nas.kernels.graph import GraphKernels, Value
from evo_nas.spaces.network import Network
from evo_nas.spaces.space import Genotype

INPUT, OUTPUT = "images", "logits"
# Old enough for the runtimes on phones and boards.
_OPSET, _IR_VERSION = 17, 8
_WARMUP_RUNS, _FEWEST_TIMED_RUNS = 3, 9


@torch.no_grad()
def to_onnx(network: Network, metadata: Mapping[str, str] | None = None) -> ModelProto:
    assert isinstance(network.held, Genotype)
    graph: Any = GraphKernels()
    images: Any = Value(graph, INPUT)
    features = network.features(graph, network.embed(graph, images), network.held)
    head, skeleton = network.classifier, network.skeleton
    graph.node("Gemm", features, head.weight, head.bias, transB=1, name=OUTPUT)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in ((INPUT, skeleton.input_shape), (OUTPUT, [skeleton.classes]))
    )
    model = helper.make_model(
        helper.make_graph(graph.nodes, "classifier", inputs, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="evo-nas",
    )
    helper.set_model_props(model, dict(metadata or {}))
    return model


def open_session(model: ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def latency_ms(model: ModelProto, seconds: float = 0.2) -> float:
    """The median time for one image, over about `seconds` of runs."""
    session = open_session(model)
    shape = session.get_inputs()[0].shape[1:]
    feed = {session.get_inputs()[0].name: np.random.default_rng(0).random((1, *shape), np.float32)}
    times: list[float] = []
    stop = time.perf_counter() + seconds
    while (started := time.perf_counter()) < stop or len(times) < _WARMUP_RUNS + _FEWEST_TIMED_RUNS:
        session.run(None, feed)
        times.append(time.perf_counter() - started)
    return 1000 * statistics.median(times[_WARMUP_RUNS:])
