"""The routes for a run's results: queries, files, images and corrections."""

from threading import Lock
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Body, Path, Query, Response
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

from foveal.imaging.drawing import encode_image
from foveal.imaging.resize import resize_to_fit
from foveal.task_api.settings import RequestModel
from foveal.task_api.web_adapter import View, WindowedImage
from foveal.web import archives, tiles
from foveal.web.dependencies import ResultsParameter, ServerState, StateParameter
from foveal.web.results import RunResults, format_revision
from foveal.web.schemas import omit_lists, serialize_result

router = APIRouter(prefix="/api/runs/{run}")

_MAX_OVERVIEW_SIZE = 8192
_MAX_PAGE_SIZE = 200
_MAX_TILE_LEVEL = 24
_read_lock = Lock()  # A scene's file handle is not thread-safe.

Revision = Annotated[
    str | None, Query(description="If the result's revision differs, the response is 412.")
]


class ReviewRequest(RequestModel):
    reviewed: bool


@router.get("/indexes")
def query_indexes(
    results: ResultsParameter,
    status: Literal["ok", "no_result", "error"] | None = None,
    warnings: bool | None = None,
    reviewed: bool | None = None,
    text: str = "",
    max_confidence: float | None = None,
    sort: str = "id",
    descending: bool = False,
) -> list[int]:
    """The indexes of the results that match, in order."""
    sort_keys = ["id", "input", "status", "reviewed", *results.run.task.job.FIELDS]
    if sort not in sort_keys:
        raise HTTPException(400, f"sort must be one of {', '.join(sort_keys)}, got {sort!r}")
    return results.query_indexes(
        status=status,
        has_warnings=warnings,
        is_reviewed=reviewed,
        text=text,
        max_confidence=max_confidence,
        sort_by=sort,
        descending=descending,
    )


@router.get("/results")
def list_results(
    results: ResultsParameter, index: Annotated[list[int], Query(max_length=_MAX_PAGE_SIZE)]
) -> list[dict[str, Any]]:
    """The records at each `index`, without long lists."""
    pairs = zip(index, results.get_results(index), strict=True)
    return [omit_lists(serialize_result(results.run, *pair)) for pair in pairs]


@router.get("/results/{index}")
def get_result(results: ResultsParameter, index: int) -> dict[str, Any]:
    """The record that `--json` prints, with URLs instead of paths."""
    return serialize_result(results.run, index, results.get_results([index])[0])


@router.get("/results/{index}/outputs/{output_type}")
def download_output(results: ResultsParameter, index: int, output_type: str) -> FileResponse:
    (result,) = results.get_results([index])
    if output_type not in result.outputs:
        raise HTTPException(404, f"the outputs are {list(result.outputs)}, got {output_type!r}")
    return archives.download_output(results.run, result, result.outputs[output_type])


@router.get("/results/{index}/download")
def download_result(
    results: ResultsParameter, index: int, revision: Revision = None
) -> FileResponse:
    """The result's only output, or a ZIP file of all of them."""
    return archives.download_result(results, index, revision)


@router.get("/results/{index}/view")
def get_view(results: ResultsParameter, state: StateParameter, index: int) -> dict[str, Any]:
    """What the web UI draws: 8-bit images, shapes in their pixels, and the matching record."""
    with results.run.lock, results.open_result(index) as (directory, stored):
        view = _load_view(state, results, index, format_revision(stored))
        correction = directory.get_correction(stored.id)
    result = serialize_result(results.run, index, stored)
    return {
        "height": view.shape[0],
        "width": view.shape[1],
        "pictures": {name: f"{result['url']}/pictures/{name}" for name in view.images},
        "image_sizes": {name: image.shape[1::-1] for name, image in view.images.items()},
        "tile_size": tiles.TILE_SIZE,
        "result": omit_lists(result),
        "correction": correction,
        **view.shapes,
    }


@router.get("/results/{index}/pictures/{name}")
def get_overview(
    results: ResultsParameter, state: StateParameter, index: int, name: str
) -> Response:
    """One of the view's images, downsampled if it is large."""
    image = _load_image(state, results, index, name, None)
    return _encode_response(resize_to_fit(image.overview, _MAX_OVERVIEW_SIZE))


@router.get("/results/{index}/pictures/{name}/tiles/{level}/{column}/{row}")
def get_tile(
    results: ResultsParameter,
    state: StateParameter,
    index: int,
    name: str,
    level: Annotated[int, Path(ge=0, le=_MAX_TILE_LEVEL)],
    column: Annotated[int, Path(ge=0)],
    row: Annotated[int, Path(ge=0)],
    revision: str | None = None,
) -> Response:
    """A tile of the image downsampled by 2 to the power `level`."""
    image = _load_image(state, results, index, name, revision)
    with _read_lock:
        pixels = tiles.render_tile(image, level, column, row)
    return _encode_response(pixels)


@router.get("/results/{index}/pictures/{name}/crop")
def get_crop(
    results: ResultsParameter,
    state: StateParameter,
    index: int,
    name: str,
    left: int,
    top: int,
    size: Annotated[int, Query(gt=0, le=4 * tiles.TILE_SIZE)],
    revision: str | None = None,
) -> Response:
    image = _load_image(state, results, index, name, revision)
    with _read_lock:
        pixels = tiles.render_crop(image, left, top, size)
    return _encode_response(pixels)


@router.get("/results/{index}/gallery")
def list_gallery_items(results: ResultsParameter, index: int) -> list[dict[str, Any]]:
    """For malaria, the suspect cells of the slide that this field belongs to."""
    return results.list_gallery_items(index)


@router.put("/results/{index}/correction")
def set_correction(
    results: ResultsParameter,
    index: int,
    correction: Annotated[dict[str, Any], Body()],
    revision: Revision = None,
) -> dict[str, Any]:
    """Replace the result, its files and its rows in the tables."""
    return serialize_result(results.run, index, results.set_correction(index, correction, revision))


@router.delete("/results/{index}/correction")
def delete_correction(
    results: ResultsParameter, index: int, revision: Revision = None
) -> dict[str, Any]:
    """Restore the model's result."""
    return serialize_result(results.run, index, results.set_correction(index, None, revision))


@router.put("/results/{index}/review")
def set_reviewed(
    results: ResultsParameter, index: int, request: ReviewRequest, revision: Revision = None
) -> dict[str, Any]:
    result = results.set_reviewed(index, request.reviewed, revision)
    return serialize_result(results.run, index, result)


def _load_view(state: ServerState, results: RunResults, index: int, revision: str) -> View:
    return state.manager.views.get_view(
        (results.run.id, index, revision),
        lambda: results.run.task.web_adapter.build_view(results.load_input(index)),
    )


def _load_image(
    state: ServerState, results: RunResults, index: int, name: str, revision: str | None
) -> WindowedImage:
    """Return an image of the view. With the `revision` of a cached view, this reads no file."""
    revision = revision or format_revision(results.get_results([index])[0])
    images = _load_view(state, results, index, revision).images
    if name not in images:
        raise HTTPException(404, f"the images are {list(images)}, got {name!r}")
    return images[name]


def _encode_response(pixels: np.ndarray) -> Response:
    # Over the loopback interface, compression costs more time than it saves.
    suffix = "png" if pixels.shape[2:] == (4,) else "bmp"
    return Response(encode_image(pixels, f".{suffix}"), media_type=f"image/{suffix}")
