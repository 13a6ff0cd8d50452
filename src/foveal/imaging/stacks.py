"""Arrays with named axes, such as "TYX", and the series of frames in a stack."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from foveal.errors import InputError, UsageError
from foveal.io.images.image import ImageData, check_size

_AXIS_LETTERS = "TZCYXSQI"
_SERIES_AXES = "TZ"  # in order of preference: time points are more similar than sections


def map_stack(function: Callable[[ImageData], ImageData], stack: object, axes: str) -> np.ndarray:
    """Apply `function` to the array `stack`, and return the result in the same axis order.

    `axes` has one of tifffile's letters per dimension: T, Z, C for independent channels, Y, X,
    S for the samples of a color image, and Q or I for unrelated images.
    """
    if not isinstance(stack, np.ndarray):
        raise UsageError(f"axes applies only to NumPy arrays, got {type(stack).__name__}")
    axes = str(axes).upper()
    if len(set(axes)) < len(axes) or not set("YX") <= set(axes) <= set(_AXIS_LETTERS):
        raise UsageError(
            f"axes must be distinct letters of {_AXIS_LETTERS} that include Y and X, got {axes!r}"
        )
    if len(axes) != stack.ndim or not stack.size:
        raise InputError(f"axes={axes!r} does not describe an array of shape {stack.shape}")
    stack_axes = "".join(axis for axis in axes if axis not in "YXS")
    order = [axes.index(axis) for axis in stack_axes + "YXS" if axis in axes]
    transposed = stack.transpose(order)
    stack_shape = transposed.shape[: len(stack_axes)]
    check_size(prod(transposed.shape[: len(stack_axes) + 2]), stack.size)
    images = [ImageData.from_array(transposed[index]) for index in np.ndindex(stack_shape)]
    pages = tuple(image.pages[0] for image in images)
    image = replace(images[0], pages=pages, array_shape=transposed.shape, stack_axes=stack_axes)
    result = function(image)
    planes = [replace(result, pages=(page,), array_shape=None).to_array() for page in result.pages]
    stack_planes = np.ma.stack if np.ma.isMaskedArray(stack) else np.stack
    plane_shape = planes[0].shape[:2] + transposed.shape[len(stack_axes) + 2 :]
    restacked: np.ndarray = stack_planes(planes).reshape(stack_shape + plane_shape)
    return restacked.transpose(np.argsort(order))


def list_series(image: ImageData) -> list[list[int]]:
    """Group the page indexes into series along T, or else Z. Other pages are series of one."""
    indexes = np.arange(len(image.pages))
    stack_shape = (image.array_shape or ())[: len(image.stack_axes)]
    lengths = dict(zip(image.stack_axes, stack_shape, strict=False))
    axis = next((axis for axis in _SERIES_AXES if lengths.get(axis, 1) > 1), None)
    if axis is None or prod(stack_shape) != len(indexes):
        return [[index] for index in range(len(indexes))]
    grid = np.moveaxis(indexes.reshape(stack_shape), image.stack_axes.index(axis), -1)
    return [series.tolist() for series in grid.reshape(-1, lengths[axis])]
