from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from foveal.tasks.fetal_head.data.synthetic import PIXEL_SIZE, SKULL, render_phantom
from foveal.tasks.fetal_head.inference.preprocess import Window, normalize_min_max
from support import get_photo, save_image
from support.dicom import write_dicom

SHORT_RECIPE = """
max_steps = 60
batch_size = 4
adam_rate = 4e-3
muon_rate = 0
ema = 0
network = { size = 64, width = 16, pretrained = false }
data = { other_scanners = false, shares = { head = 1 } }
"""
get_scan = cache(render_phantom)


def write_input(directory):
    return write_dicom(directory / "IM0001", get_scan(), PixelSpacing=[PIXEL_SIZE] * 2)


def write_data(directory):
    """Write a dataset in HC18's layout, with one negative example."""
    rows = ["filename,pixel size(mm),head circumference (mm)"]
    for index in range(4):
        skull = replace(SKULL, x=370 + 20 * index, angle=8 * index)
        save_image(directory / "training_set" / f"00{index}_HC.png", get_scan(skull, index))
        outline = np.zeros((540, 800), np.uint8)
        cv2.polylines(outline, [skull.sample_outline().round().astype(np.int32)], True, 255, 2)
        save_image(directory / "training_set" / f"00{index}_HC_Annotation.png", outline)
        rows.append(f"00{index}_HC.png,{PIXEL_SIZE},{skull.perimeter * PIXEL_SIZE:.2f}")
    (directory / "training_set_pixel_size_and_HC.csv").write_text("\n".join(rows))
    save_image(directory / "other" / "holiday.png", get_photo(300, 300))
    return directory


def make_tile(card):
    return normalize_min_max(
        Window.from_frame(get_scan()).sample_pixels(get_scan(), card.preprocessing["size"])
    )
