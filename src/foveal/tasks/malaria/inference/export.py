"""A field's cells as a table, and as COCO JSON."""

import json
from pathlib import Path

import cv2

from foveal.io.tables import write_table
from foveal.task_api.result import serialize_value
from foveal.tasks.malaria.inference.result import CellCount

_BOX_COLUMNS = ("x", "y", "width", "height")
_CATEGORY_IDS = {"uninfected": 1, "infected": 2}


def write_cell_table(result: CellCount, path: Path) -> None:
    rows = []
    for number, cell in enumerate(result.cells, 1):
        values = serialize_value(cell)
        rows.append(
            {"cell": number, **dict(zip(_BOX_COLUMNS, values.pop("box"), strict=True)), **values}
        )
    write_table(path, rows[0], rows)


def write_coco(result: CellCount, image_path: Path, path: Path) -> None:
    height, width = result.shape
    annotations = [
        {
            "id": number,
            "image_id": 1,
            "category_id": _CATEGORY_IDS[cell.label],
            "bbox": cell.box,
            "segmentation": [cell.outline.astype(float).round(1).ravel().tolist()],
            "area": round(cv2.contourArea(cell.outline), 1),
            "iscrowd": 0,
            "score": cell.score,
            "cut": cell.cut,
            "stage": cell.stage,
        }
        for number, cell in enumerate(result.cells, 1)
    ]
    coco = {
        "info": {"description": "Model-labelled by Foveal. For research only."},
        "images": [{"id": 1, "file_name": image_path.name, "width": width, "height": height}],
        "categories": [{"id": number, "name": name} for name, number in _CATEGORY_IDS.items()],
        "annotations": annotations,
    }
    path.write_text(json.dumps(coco), "utf-8")
