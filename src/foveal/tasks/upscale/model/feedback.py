"""The feedback block and its projection groups."""

from torch import Tensor, nn

from foveal.tasks.upscale.config import Config
from foveal.tasks.upscale.model.darb import build_activation, build_residual_block


class FeedbackBlock(nn.Sequential):
    def __init__(self, config: Config) -> None:
        build_group = _CoarseGroup if config.coarse_width else _build_published_group
        first_block = build_residual_block(config.width, config)
        super().__init__(first_block, *(build_group(config) for _ in range(config.groups)))


def compute_block_radius(config: Config) -> int:
    """Return the receptive field radius of one pass through a FeedbackBlock, in input pixels."""
    window_size = config.attention_window if config.channel_attention else 0
    residual_radius = 2 + 3 * config.spatial_attention + 2 * window_size
    if config.coarse_width:
        return residual_radius + config.groups * (1 + 3 * residual_radius)
    return residual_radius + config.groups * (4 + 2 * residual_radius)


def _build_published_group(config: Config) -> nn.Module:
    """Return an up- and a down-projection, which are strided only in a network for ×2 alone."""
    width = config.width
    kernel_size, stride, padding = (6, 2, 2) if list(config.scales) == [2] else (3, 1, 1)
    group = nn.Sequential()
    for projection_type in (nn.ConvTranspose2d, nn.Conv2d):
        group.append(projection_type(width, width, kernel_size, stride, padding))
        group.append(build_activation(width, config))
        group.append(build_residual_block(width, config))
    return group


class _CoarseGroup(nn.Module):
    """At half resolution, equal computation gives four times the weights and twice the radius."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.projection = nn.Sequential(
            nn.Conv2d(config.width, config.coarse_width, 2, stride=2, bias=config.bias),
            build_residual_block(config.coarse_width, config),
            nn.ConvTranspose2d(config.coarse_width, config.width, 2, stride=2, bias=config.bias),
        )
        self.refine = build_residual_block(config.width, config)

    def forward(self, features: Tensor) -> Tensor:
        refined: Tensor = self.refine(features + self.projection(features))
        return refined
