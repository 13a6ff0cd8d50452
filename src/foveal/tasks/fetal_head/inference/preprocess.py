"""The window of a frame that the network receives. Training and inference sample it alike."""

from dataclasses import dataclass
from math import ceil, cos, radians, sin
from typing import Self

import cv2
import numpy as np

ROI_MARGIN = 1.3  # the size of a region of interest, relative to the anatomy's bounding box
_MAX_WARP_RATIO = 4  # a warp at twice the output size does not alias up to this downsampling


@dataclass(frozen=True)
class Window:
    """A rotated rectangle in frame pixels. A negative `width` or `height` mirrors it."""

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0

    @classmethod
    def from_points(cls, points: np.ndarray, margin: float, aspect: float = 1.0) -> Self:
        """Return the physically square window around `points`.

        `aspect` is a pixel's physical height divided by its width.
        """
        minimum = points.min(0)
        maximum = points.max(0)
        size = margin * float(max((maximum - minimum) * (1, aspect)))
        x, y = ((minimum + maximum) / 2).tolist()
        return cls(x, y, size, size / aspect)

    @classmethod
    def from_frame(cls, frame: np.ndarray, aspect: float = 1.0) -> Self:
        return cls.from_points(np.array([(0, 0), frame.shape[::-1]]) - 0.5, 1, aspect)

    @property
    def is_mirrored(self) -> bool:
        return self.width < 0

    def compute_matrix(self, size: int) -> np.ndarray:
        """Return the 3×3 matrix from a size×size grid over the window to the frame."""
        cosine = cos(radians(self.angle))
        sine = sin(radians(self.angle))
        scale = (self.width / size, self.height / size)
        linear = np.array([[cosine, -sine], [sine, cosine]]) * scale
        offset = np.array([self.x, self.y]) - linear.sum(1) * (size - 1) / 2
        return np.vstack([np.column_stack([linear, offset]), (0, 0, 1)])

    def sample_pixels(self, frame: np.ndarray, size: int) -> np.ndarray:
        """Return the size×size uint8 content of the window, which is 0 outside the frame."""
        matrix = self.compute_matrix(2 * size)
        stride = ceil(min(abs(self.width), abs(self.height)) / size / _MAX_WARP_RATIO)
        if 1 < stride <= min(frame.shape[:2]):
            height, width = (length // stride for length in frame.shape[:2])
            cropped = frame[: height * stride, : width * stride]
            frame = cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)
            matrix[:2, 2] -= (stride - 1) / 2
            matrix /= stride
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        supersampled = cv2.warpAffine(frame, matrix[:2], (2 * size, 2 * size), flags=flags)
        return cv2.resize(supersampled, (size, size), interpolation=cv2.INTER_AREA)


def normalize_min_max(pixels: np.ndarray) -> np.ndarray:
    """Return H×W `pixels` as the network's H×W×1 float32 input, from 0 to 1."""
    minimum = float(pixels.min())
    value_range = max(float(pixels.max()) - minimum, 1e-6)
    return ((pixels.astype(np.float32) - minimum) / value_range)[..., None]


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    transformed: np.ndarray = points @ matrix[:2, :2].T + matrix[:2, 2]
    return transformed


def is_inside_frame(points: np.ndarray, frame: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Return whether each of N×2 `points` is more than `margin` pixels inside the frame."""
    distances = np.minimum(points + 0.5, np.array(frame.shape[::-1]) - 0.5 - points)
    return np.asarray(distances.min(1) > margin)
