"""Post-training quantization: which convolutions may run in int8, and their input ranges."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from math import ceil

import torch
from torch import Tensor, nn

from foveal.training.layers import Residual

_CLIPPED_FRACTION = 2e-6  # of a layer's input values

type Int8Ranges = dict[str, list[float]]  # [low, high] by layer name, as in the card


@torch.no_grad()
def calibrate_int8_ranges(
    network: nn.Module, compute_loss: Callable[[nn.Module], float], tolerance: float
) -> Int8Ranges:
    """Quantize layers greedily, while `compute_loss` rises by at most `tolerance` in total.

    Only residual branches are candidates, because the skip path keeps the full precision.
    """
    max_loss = compute_loss(network) + tolerance
    selected: Int8Ranges = {}
    for name, limits in _observe_ranges(network, compute_loss).items():
        if compute_loss(_fake_quantize(network, selected | {name: limits})) <= max_loss:
            selected[name] = limits
    return selected


def _observe_ranges(network: nn.Module, run_network: Callable[[nn.Module], object]) -> Int8Ranges:
    observations: dict[str, list[tuple[bool, float]]] = defaultdict(list)

    def observe_input(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].float().flatten()
        magnitude = values.abs().topk(ceil(_CLIPPED_FRACTION * len(values))).values[-1]
        observations[name].append((bool(values.min() < 0), magnitude.item()))

    hooks = [
        layer.register_forward_pre_hook(partial(observe_input, f"{block_name}.{layer_name}"))
        for block_name, block in network.named_modules()
        if isinstance(block, Residual)
        for layer_name, layer in block.named_children()
    ]
    run_network(network)
    for hook in hooks:
        hook.remove()

    ranges = {}
    for name, layer_observations in observations.items():
        has_negatives, magnitudes = zip(*layer_observations, strict=True)
        if high := float(f"{sum(magnitudes) / len(magnitudes):.4g}"):
            ranges[name] = [-high if any(has_negatives) else 0.0, high]
    return ranges


def _fake_quantize(network: nn.Module, ranges: Int8Ranges) -> nn.Module:
    """Return a copy that rounds weights and inputs as the OpenVINO engine will."""
    quantized = copy.deepcopy(network)
    for name, (low, high) in ranges.items():
        weight = quantized.get_parameter(f"{name}.weight")
        scale = weight.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12) / 127
        weight.copy_((weight / scale).round() * scale)
        quantized.get_submodule(name).register_forward_pre_hook(partial(_round_input, low, high))
    return quantized


def _round_input(low: float, high: float, _: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    scale = high / (127 if low else 255)
    return (inputs[0].clamp(low, high) / scale).round() * scale
