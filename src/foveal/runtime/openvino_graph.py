"""From a model file to a graph that OpenVINO has compiled for this processor."""

import platform
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np

from foveal.errors import ModelError
from foveal.runtime import graph_cache
from foveal.runtime.card import WEIGHT_PREFIX
from foveal.runtime.model import ModelFile, OutputIndex
from foveal.runtime.telemetry import disable_telemetry

with disable_telemetry():
    import openvino as ov
    from openvino import opset13 as ops

# The first call of `to_dtype` releases the GIL inside a C++ static initializer, and deadlocks if a
# second thread enters it. Here, the module's import lock excludes other threads.
ov.Type.f32.to_dtype()


@cache
def has_bfloat16() -> bool:
    return bool(_get_core().get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16)


def compile_graph(
    file: ModelFile,
    threads: int | None,
    reduced_precision: bool,
    shape: tuple[int, ...] | None,
    output_index: OutputIndex,
) -> ov.InferRequest:
    """Return an inference request. None means a dynamic `shape`, or all outputs."""
    use_bfloat16 = reduced_precision and has_bfloat16() and file.card.bfloat16
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if use_bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": threads or 0,
        "ENABLE_CPU_PINNING": False,  # files are read and written on the same cores
    }
    key = repr(
        [
            _describe_compiler(),
            file.identity["hash"],
            reduced_precision,
            file.card.int8,
            settings,
            shape,
            output_index,
        ]
    )
    if stored := graph_cache.load_graph(key):
        return _get_core().import_model(stored, "CPU", settings).create_infer_request()
    graph = _get_core().compile_model(
        build_graph(file, reduced_precision, shape, output_index), "CPU", settings
    )
    graph.export_model(exported := BytesIO())
    graph_cache.store_graph(key, exported.getvalue())
    return graph.create_infer_request()


@cache
def _get_core() -> ov.Core:
    return ov.Core()


@cache
def _describe_compiler() -> list[object]:
    """Return what a graph depends on besides its model, since machines may share a cache."""
    properties = ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")
    processor = [_get_core().get_property("CPU", name) for name in properties]
    return [ov.get_version(), processor, has_bfloat16(), Path(__file__).read_bytes()]


def build_graph(
    file: ModelFile,
    reduced_precision: bool,
    shape: tuple[int, ...] | None,
    output_index: OutputIndex,
) -> ov.Model:
    try:
        graph = _get_core().read_model(file.content)
    except RuntimeError as error:
        raise ModelError(f"OpenVINO cannot read the model {file.card.name}") from error
    if reduced_precision and platform.machine().lower() in ("x86_64", "amd64"):
        # Older processors overflow on products of two full 8-bit ranges.
        _quantize_convolutions(graph, file.card.int8, weight_limit=127 if has_bfloat16() else 63)
    if output_index is not None:
        results = [graph.get_results()[index] for index in np.atleast_1d(output_index)]
        graph = ov.Model(results, graph.get_parameters())
    if shape:
        graph.reshape(list(shape))
    return graph


def _quantize_convolutions(
    graph: ov.Model, ranges: dict[str, list[float]], weight_limit: int
) -> None:
    """Mark both inputs of the named convolutions, which OpenVINO then runs in int8."""
    nodes = {node.get_friendly_name(): node for node in graph.get_ops()} if ranges else {}
    for layer, (low, high) in ranges.items():
        stored = nodes[f"{WEIGHT_PREFIX}{layer}.weight"]
        (cast,) = stored.output(0).get_target_inputs()
        max_weights = np.abs(stored.get_data()).max((1, 2, 3), keepdims=True).astype(np.float32)
        limit = np.maximum(max_weights, 1e-12) * (127 / weight_limit)
        for consumer in cast.get_node().output(0).get_target_inputs():
            if consumer.get_node().get_type_name() != "Convolution":
                continue  # a missing bias is made from the weights' shape
            activations, weights = consumer.get_node().inputs()
            _insert_fake_quantize(activations, low * 128 / 127, high, 256)
            _insert_fake_quantize(weights, -limit, limit, 255)


def _insert_fake_quantize(port: ov.Input, low: object, high: object, levels: int) -> None:
    limits = [ops.constant(np.asarray(limit, np.float32)) for limit in (low, high, low, high)]
    rounded = ops.fake_quantize(port.get_source_output(), *limits, levels)
    port.replace_source_output(rounded.output(0))
