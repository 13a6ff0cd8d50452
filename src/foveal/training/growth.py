"""Starting a wider or deeper network from a trained one, with the same outputs."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from foveal.errors import UsageError
from foveal.runtime.torch_engine import ChannelsLast
from foveal.training.layers import Residual

_TOLERANCE = 1e-4


@torch.no_grad()
def grow_network(network: nn.Module, source: nn.Module, example: Tensor) -> None:
    """Copy `source` into the leading channels and blocks of `network`.

    What is new starts with zero output weights. The N×H×W×C `example` verifies the result.
    """
    trained = source.state_dict()
    for name, layer in network.named_modules():
        if isinstance(layer, Residual) and f"{name}.second.weight" not in trained:
            for parameter in layer.second.parameters():
                parameter.zero_()
    weights = network.state_dict()
    for name, weight in trained.items():
        if name not in weights or any(np.less(weights[name].shape, weight.shape)):
            raise UsageError(f"network is smaller than that of the previous link, in {name}")
        window = tuple(map(slice, weight.shape))
        layer = network.get_submodule(name.rpartition(".")[0])
        output_axis = int(isinstance(layer, nn.ConvTranspose2d))
        if weight.ndim > 1:
            weights[name].narrow(output_axis, 0, weight.shape[output_axis]).zero_()
        weights[name][window] = weight
    # An added branch has outputs of its own, which follow the others.
    expected, actual = (ChannelsLast(module).eval()(example) for module in (source, network))
    if not all(map(partial(torch.allclose, atol=_TOLERANCE), actual, expected, strict=False)):
        raise UsageError(
            "network cannot reproduce the model of the previous link: "
            "only widths and the numbers of residual blocks may grow"
        )
