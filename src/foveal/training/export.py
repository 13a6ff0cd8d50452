"""Exporting a network as a model file."""

import json
import logging
import warnings
from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from foveal.io.atomic import atomic_write
from foveal.runtime.card import (
    BLANK_CHECKSUM,
    CARD_KEY,
    CHECKSUM_KEY,
    WEIGHT_PREFIX,
    ModelCard,
    embed_checksum,
)
from foveal.runtime.model import ModelFile
from foveal.runtime.torch_engine import ChannelsLast

_OPSET = 18


def export_model(network: nn.Module, card: ModelCard, path: Path) -> None:
    """Write ONNX with the card, and with each weight stored once under its state-dict key."""
    model = _trace_graph(network, card)
    _store_weights(model.graph, network)
    _strip_source_locations(model.graph)
    _write_with_card(model, card, path)


def copy_with_card(file: ModelFile, card: ModelCard, path: Path) -> None:
    """Write the graph and the weights of `file` unchanged, with `card` instead of its own."""
    _write_with_card(onnx.load_from_string(file.content), card, path)


def _write_with_card(model: onnx.ModelProto, card: ModelCard, path: Path) -> None:
    helper.set_model_props(
        model, {CARD_KEY: json.dumps(card.to_stored()), CHECKSUM_KEY: BLANK_CHECKSUM}
    )
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(embed_checksum(model.SerializeToString()))


def _trace_graph(network: nn.Module, card: ModelCard) -> onnx.ModelProto:
    size = card.tiling.min_size
    is_static = card.tiling.min_size == card.tiling.max_size
    shape = (size, size) if is_static else (4 * size, 4 * size + card.tiling.multiple)
    example = torch.zeros(1, *shape, card.preprocessing["channels"])
    dynamic = torch.export.Dim.DYNAMIC
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            ChannelsLast(network).cpu().eval(),
            (example,),
            input_names=["pixels"],
            dynamic_shapes=None if is_static else ({1: dynamic, 2: dynamic},),
            opset_version=_OPSET,
            optimize=False,  # it would fold and rename weights
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _store_weights(graph: onnx.GraphProto, network: nn.Module) -> None:
    """Weights that the graph does not use are stored too: fine-tuning needs them."""
    traced = {tensor.name: tensor for tensor in graph.initializer}
    for name, weight in network.state_dict().items():
        # A batch normalization's variance can exceed float16's maximum.
        fits = weight.is_floating_point() and weight.half().isfinite().all()
        stored = (weight.half() if fits else weight).cpu().numpy()
        graph.initializer.append(numpy_helper.from_array(stored, WEIGHT_PREFIX + name))
        if used := traced.get(f"network.{name}"):
            cast = helper.make_node("Cast", [WEIGHT_PREFIX + name], [used.name], to=used.data_type)
            graph.node.insert(0, cast)
            graph.initializer.remove(used)


def _strip_source_locations(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain paths of the training machine."""
    del graph.value_info[:]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
