"""Encoders that start from ImageNet."""

from typing import Any

import timm
import torch
from torch import Tensor, nn

from foveal.datasets.provenance import get_public_source
from foveal.errors import FovealError


def load_imagenet_weights(encoder: nn.Module, name: str, channels: int = 3) -> dict[str, Any]:
    """Load `encoder`, a part of the timm model `name`, and return its card entry."""
    try:
        weights = timm.create_model(name, pretrained=True, in_chans=channels).state_dict()
    except (OSError, RuntimeError) as error:
        raise FovealError(
            f"training from scratch starts from timm/{name}, which could not be downloaded "
            "from Hugging Face: go online once, or set network.pretrained = false in a recipe"
        ) from error
    encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()})
    source = get_public_source("ImageNet-1k")
    return source | {"credit": f"{source['credit']}, through Ross Wightman's timm/{name}"}


def train_strided_depthwise_in_float32(encoder: nn.Module) -> None:
    for name, layer in list(encoder.named_modules()):
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.stride == (2, 2):
            encoder.set_submodule(name, _StridedDepthwise(layer))


class _StridedDepthwise(nn.Conv2d):
    """Its gradient takes twenty times as long in bfloat16 on a CPU, so it trains in float32."""

    def __init__(self, original: nn.Conv2d) -> None:
        width = original.groups
        size = original.kernel_size[0]
        super().__init__(width, width, size, 2, size // 2, groups=width, bias=False)
        self.weight = original.weight

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and features.requires_grad):
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)
