"""Drawing the true positives, false positives and false negatives of a mask."""

import numpy as np

from foveal.imaging.resize import resize_to_fit
from foveal.tasks.roads.inference.preprocess import Scene

LEGEND = "Yellow: true positive. Pink: false positive. Blue: false negative."
_COLORS = np.array([(0, 0, 0), (255, 70, 200), (0, 160, 255), (255, 225, 0)], np.uint8)
_MAX_SIZE = 512


def draw_errors(scene: Scene, predicted: np.ndarray, reference: np.ndarray) -> np.ndarray:
    image = scene.render_preview()
    step = scene.preview_step
    categories = predicted[::step, ::step] + np.uint8(2) * reference[::step, ::step]
    is_road = categories > 0
    image[is_road] = 0.35 * image[is_road] + 0.65 * _COLORS[categories[is_road]]
    return resize_to_fit(image, _MAX_SIZE)
