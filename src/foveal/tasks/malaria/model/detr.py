"""Two DETR heads (Carion et al. 2020), with pre-normalized layers.

Each returns N×queries×8, in the columns that `inference/detection.py` names.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from foveal.tasks.malaria.config import Config

MAX_LEARNED_QUERY_WINDOW = 160  # pixels: the range of the box centers
_POSITIONS_PER_QUERY = 10  # about twice as many queries as touching cells would need
_NEIGHBORHOOD_SIZE = 5  # positions, which is one cell diameter
_NON_PEAK_PENALTY = 30.0
_HEAD_COUNT = 4


class LearnedDETR(nn.Module):
    """As published: a fixed set of learned queries, which attend to the whole window."""

    def __init__(self, in_channels: int, config: Config) -> None:
        super().__init__()
        width = config.detr_width
        self.stride = config.get_stride(config.detr_level)
        self.project = nn.Sequential(nn.Linear(in_channels, width), nn.LayerNorm(width))
        layers = (
            layer_type(width)
            for _ in range(config.encoder_layers)
            for layer_type in (Attention, FeedForward)
        )
        self.encoder = nn.Sequential(*layers)
        self.queries = nn.Parameter(torch.randn(1, config.queries, width))
        self.decoder = nn.ModuleList(DecoderLayer(width) for _ in range(config.decoder_layers))
        self.head = _build_head(width)

    def forward(self, features: Tensor) -> tuple[Tensor, None]:
        tokens = self.project(features.permute(0, 2, 3, 1))
        memory = self.encoder((tokens + _encode_positions(tokens)).flatten(1, 2))
        queries = self.queries.expand(len(memory), -1, -1)
        for layer in self.decoder:
            queries = layer(queries, memory)
        center_logits, attributes = self.head(queries).split([2, 4], -1)
        offset = center_logits.sigmoid() * (MAX_LEARNED_QUERY_WINDOW / self.stride)
        return torch.cat([torch.zeros_like(offset), offset, attributes], -1), None


class SeededDETR(nn.Module):
    """Queries start coordinates the peaks of a dense center map, and attend to their neighborhoods.

    Their number is proportional to the window's area, and the head is translation-equivariant.
    """

    def __init__(self, in_channels: int, config: Config) -> None:
        super().__init__()
        width = config.detr_width
        self.centres = nn.Conv2d(in_channels, 1, 3, padding=1)
        nn.init.constant_(self.centres.get_parameter("bias"), -2)
        self.project = nn.Sequential(nn.Linear(in_channels, width), nn.LayerNorm(width))
        self.positions = nn.Parameter(0.3 * torch.randn(_NEIGHBORHOOD_SIZE**2 * width))
        self.standing = nn.Linear(2, width)  # the seed embedding; model files store this name
        self.falloffs = nn.Parameter(torch.linspace(-3.5, -1, _HEAD_COUNT))
        self.decoder = nn.ModuleList(DecoderLayer(width) for _ in range(config.decoder_layers))
        self.head = _build_head(width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the queries and the center map's logits."""
        center_logits = self.centres(features)
        seeds, seed_features = _select_seeds(center_logits.detach().float())
        memory = _gather_neighborhoods(self.project(features.permute(0, 2, 3, 1)), seeds)
        queries = memory[:, :, _NEIGHBORHOOD_SIZE**2 // 2] + self.standing(seed_features)
        memory = memory + self.positions.view(_NEIGHBORHOOD_SIZE**2, -1).to(memory.dtype)
        columns, rows = (
            coordinates[:, None, :, None] - coordinates[:, None, None]
            for coordinates in seeds.float().unbind(-1)
        )
        bias = -self.falloffs.exp()[:, None, None] * (columns * columns + rows * rows)
        for layer in self.decoder:
            queries = layer(queries, memory, bias)
        return torch.cat([seeds.float(), self.head(queries).float()], -1), center_logits


def _select_seeds(center_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (x, y) of the top positions, peaks first, and each one's score and peak flag."""
    _, _, height, width = center_logits.shape
    peak_margin = (functional.max_pool2d(center_logits, 3, 1, 1) - center_logits).flatten(1)
    ranks = center_logits.flatten(1) - _NON_PEAK_PENALTY * peak_margin.sign()
    indexes = ranks.topk(height * width // _POSITIONS_PER_QUERY).indices
    seed_features = [
        center_logits.flatten(1).gather(1, indexes).tanh(),
        peak_margin.gather(1, indexes).sign(),
    ]
    rows = indexes // width
    return torch.stack([indexes - rows * width, rows], -1), torch.stack(seed_features, -1)


def _gather_neighborhoods(tokens: Tensor, seeds: Tensor) -> Tensor:
    """Return N×queries×neighbors×C tokens, from N×H×W×C."""
    radius = _NEIGHBORHOOD_SIZE // 2
    padded = functional.pad(tokens, (0, 0, radius, radius, radius, radius))
    batch_size, height, width, channels = padded.shape
    offsets = torch.arange(_NEIGHBORHOOD_SIZE, device=seeds.device)
    rows = seeds[..., 1] + height * torch.arange(batch_size, device=seeds.device)[:, None]
    indexes = (rows * width + seeds[..., 0])[..., None] + (
        offsets[:, None] * width + offsets
    ).flatten()
    return functional.embedding(indexes, padded.reshape(-1, channels))


def _encode_positions(tokens: Tensor) -> Tensor:
    _, height, width, channels = tokens.shape
    frequencies = 100 ** -torch.linspace(0, 1, channels // 4, device=tokens.device)
    rows, columns = (
        torch.arange(length, device=tokens.device)[:, None] * frequencies
        for length in (height, width)
    )
    angles = torch.cat(torch.broadcast_tensors(rows[:, None], columns[None]), -1)
    return torch.cat([angles.sin(), angles.cos()], -1)


def _build_head(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 6)
    )


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(
        self, tokens: Tensor, memory: Tensor | None = None, bias: Tensor | float = 0
    ) -> Tensor:
        """Apply cross-attention to `memory`, or else self-attention, with any batch axes."""
        normalized = self.norm(tokens)
        context = normalized if memory is None else memory
        query, key, value = (
            projection.unflatten(-1, (_HEAD_COUNT, -1)).transpose(-2, -3)
            for projection in (self.query(normalized), self.key(context), self.value(context))
        )
        weights = (query * query.shape[-1] ** -0.5 @ key.transpose(-1, -2) + bias).softmax(-1)
        update: Tensor = self.out((weights @ value).transpose(-2, -3).flatten(-2))
        return tokens + update


class FeedForward(nn.Sequential):
    def __init__(self, width: int) -> None:
        hidden_width = 2 * width
        super().__init__(
            nn.LayerNorm(width),
            nn.Linear(width, hidden_width),
            nn.ReLU(),
            nn.Linear(hidden_width, width),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        update: Tensor = super().forward(tokens)  # type: ignore[no-untyped-call]
        return tokens + update


class DecoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Model files store the weights under these attribute names.
        self.among = Attention(width)  # self-attention
        self.across = Attention(width)  # cross-attention
        self.feed = FeedForward(width)

    def forward(self, queries: Tensor, memory: Tensor, bias: Tensor | float = 0) -> Tensor:
        """`memory` is N×tokens×C, or N×queries×tokens×C where each query has its normalized."""
        queries = self.among(queries, bias=bias)
        if memory.ndim == 3:
            queries = self.across(queries, memory)
        else:
            queries = self.across(queries[:, :, None], memory)[:, :, 0]
        output: Tensor = self.feed(queries)
        return output
