import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from foveal.tasks.malaria.data.synthetic import render_smear
from foveal.tasks.malaria.evaluation.metrics import get_box_centers, match_centers
from foveal.tasks.malaria.inference.predict import count_field
from foveal.tasks.malaria.inference.preprocess import Field
from support import get_photo, save_image

SHORT_RECIPE = """
max_steps = 40
batch_size = 4
adam_rate = 3e-3
muon_rate = 0
ema = 0
network.widths = [16, 16, 16, 16]
network.depths = [1, 1, 1, 1]
network.detr_level = 2
network.stem = true
network.detr_width = 32
data.patch = 128
"""
get_smear = cache(render_smear)


def segment_cell(image, cell):
    """Return one cell on black that fills the image, as in NIH's crops."""
    x, y, width, height = np.rint(cell[:4]).astype(int).tolist()
    crop = cv2.resize(cv2.getRectSubPix(image, (width, height), (x, y)), None, fx=2.5, fy=2.5)
    size = crop.shape[1::-1]
    return crop * cv2.ellipse(np.zeros_like(crop), (np.divide(size, 2), size, 0), (1, 1, 1), -1)


def write_input(directory):
    return save_image(directory / "field.png", get_smear(3, 4)[0])


def write_data(directory):
    """Fields in COCO, NIH's single cells, and an image that is not a smear."""
    images = []
    annotations = []
    for index in range(3):
        image, cells = get_smear(3, 4, 0.3, index)
        save_image(directory / "fields/images" / f"{index}.png", image)
        images.append({"id": index, "file_name": f"images/{index}.png", "patient": f"P{index}"})
        for number, cell in enumerate(cells):
            box = [*(cell[:2] - cell[2:4] / 2).tolist(), *cell[2:4].tolist()]
            annotations.append({"image_id": index, "category_id": int(cell[4]), "bbox": box})
            class_name = "Parasitized" if cell[4] else "Uninfected"
            if number < 5:
                save_image(
                    directory / "cells" / class_name / f"C{index}P1ThinF_cell_{number}.png",
                    segment_cell(image, cell),
                )
    categories = [{"id": 0, "name": "red blood cell"}, {"id": 1, "name": "ring"}]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "fields/annotations.json").write_text(json.dumps(coco))
    save_image(directory / "other" / "holiday.png", get_photo(300, 300))
    return directory


def make_tile(card):
    field = Field(get_smear(5, 6)[0])
    return field.compute_features(field.pixels[:160, :160])


def measure_tiling_difference(model):
    field = Field(get_smear()[0])
    card = replace(model.card, tiling=replace(model.card.tiling, max_size=288))
    untiled, tiled = (
        count_field(field, variant, 48).cells for variant in (model, replace(model, card=card))
    )
    untiled_indexes, tiled_indexes = match_centers(
        get_box_centers(untiled), get_box_centers(tiled), 5
    )
    unchanged_count = sum(
        untiled[a].label == tiled[b].label
        for a, b in zip(untiled_indexes, tiled_indexes, strict=True)
    )
    return 1 - unchanged_count / max(len(untiled), len(tiled))
