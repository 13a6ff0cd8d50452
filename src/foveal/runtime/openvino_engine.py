"""The CPU engine: OpenVINO, in bfloat16 and int8 where the card and the processor allow."""

from functools import cached_property, lru_cache
from math import inf
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from foveal.runtime.model import ModelFile, OutputIndex, get_main_outputs

if TYPE_CHECKING:
    from openvino import InferRequest

# A graph compiled for one shape runs a quarter faster than a dynamic one, but takes
# 0.2 s to compile. Size alone decides, so that a result never depends on what ran before it.
_MIN_STATIC_GRAPH_PIXELS = 200_000
_MAX_CACHED_GRAPHS = 3  # each retains its working memory


class OpenVinoEngine:
    """OpenVINO is imported when first needed, so that it can load while a file is read."""

    def __init__(
        self, file: ModelFile, threads: int | None, reduced_precision: bool = True
    ) -> None:
        """Without `reduced_precision`, everything runs in float32."""
        self._file = file
        self._threads = threads
        self._reduced_precision = reduced_precision
        self._get_request = lru_cache(_MAX_CACHED_GRAPHS)(self._compile_request)
        self._lock = Lock()
        # Overlapping windows depend on each image's scale, so their shapes seldom recur.
        self._is_exact = file.card.tiling.mode == "exact"
        self._min_static_pixels = _MIN_STATIC_GRAPH_PIXELS if self._is_exact else inf

    def __call__(self, pixels: np.ndarray, output_index: OutputIndex = None) -> list[np.ndarray]:
        shape = pixels.shape if pixels[..., 0].size >= self._min_static_pixels else None
        with self._lock:
            outputs = self._get_request(shape, output_index).infer([pixels], share_inputs=True)
        return list(outputs.to_tuple())

    @cached_property
    def float32_engine(self) -> OpenVinoEngine:
        from foveal.runtime.openvino_graph import has_bfloat16

        card = self._file.card
        is_reduced = self._reduced_precision and (card.int8 or (card.bfloat16 and has_bfloat16()))
        return OpenVinoEngine(self._file, self._threads, False) if is_reduced else self

    def warm_up(self) -> None:
        with self._lock:
            from foveal.runtime.openvino_graph import has_bfloat16

            has_bfloat16()  # which loads the CPU plug-in
            if not self._is_exact:  # else the first image's size will choose the graph
                self._get_request(None, get_main_outputs(self._file.card))

    def _compile_request(
        self, shape: tuple[int, ...] | None, output_index: OutputIndex
    ) -> InferRequest:
        from foveal.runtime.openvino_graph import compile_graph

        return compile_graph(
            self._file, self._threads, self._reduced_precision, shape, output_index
        )
