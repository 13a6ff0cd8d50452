"""One ellipse, as each annotation tool exports it. Each writer returns its image's path."""

import json

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from support import save_image

WIDTH, HEIGHT = 128, 96
ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
OVAL = np.column_stack([60 + 40 * np.cos(ANGLES), 50 + 30 * np.sin(ANGLES)])


def render_mask():
    mask = Image.new("L", (WIDTH, HEIGHT))
    ImageDraw.Draw(mask).ellipse((20, 20, 99, 79), 1)
    return np.asarray(mask)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))


def build_coco(name, file_name, **annotation):
    return {
        "images": [{"id": 1, "file_name": file_name, "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [20, 20, 80, 60], **annotation}],
    }


def write_cvat_coco(directory, name):
    runs = np.diff([0, *np.flatnonzero(np.diff(render_mask().ravel("F"))) + 1, WIDTH * HEIGHT])
    area = {"counts": runs.tolist(), "size": [HEIGHT, WIDTH]}
    document = build_coco(
        name, "a.png", segmentation=area, iscrowd=1, attributes={"occluded": False}
    )
    write_file(directory / "annotations/instances_default.json", document)
    return "images/default/a.png"


def write_compressed_coco(directory, name):
    area = rle.encode(np.asfortranarray(render_mask()))
    write_file(
        directory / "a.json",
        build_coco(name, "a.png", segmentation=area | {"counts": area["counts"].decode()}),
    )
    return "a.png"


def write_label_studio_coco(directory, name):
    document = build_coco(name, "images\\1a2b3c4d-a%20b.png", segmentation=[OVAL.ravel().tolist()])
    write_file(directory / "result.json", document)
    return "images/a b.png"


def format_yolo_line():
    return "1 " + " ".join(map(str, (OVAL / (WIDTH, HEIGHT)).ravel())) + "\r\n\r\n"


def write_ultralytics(directory, name):
    write_file(
        directory / "data.yaml", f"path: .\ntrain: train.txt\nnames:\n  0: unused\n  1: {name}\n"
    )
    write_file(directory / "train.txt", "images/train/a.png\n")
    write_file(directory / "labels/train/a.txt", format_yolo_line())
    return "images/train/a.png"


def write_label_studio_yolo(directory, name):
    write_file(directory / "classes.txt", f"unused\n{name}\n")
    write_file(directory / "notes.json", {"categories": [{"id": 1, "name": name}]})
    write_file(directory / "labels/1a2b3c4d-a.txt", format_yolo_line())
    return "images/1a2b3c4d-a.png"


def write_labelme_json(directory, name):
    shape = {"label": name, "points": OVAL.tolist(), "shape_type": "polygon"}
    sizes = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    write_file(directory / "a.json", {"shapes": [shape], "imagePath": "a.png", **sizes})
    return "a.png"


def write_labelme_xml(directory, name, shape=None):
    points = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in OVAL)
    write_file(
        directory / "default/a.xml",
        f"<annotation><filename>a.png</filename><imagesize><nrows>{HEIGHT}</nrows>"
        f"<ncols>{WIDTH}</ncols></imagesize><object><name>{name}</name><deleted>0</deleted>"
        f"{shape or f'<polygon>{points}</polygon>'}</object></annotation>",
    )
    return "default/a.png"


def write_labelme_xml_mask(directory, name):
    save_image(directory / "default/a_mask_0.png", render_mask() * 255)
    return write_labelme_xml(directory, name, "<segm><mask>a_mask_0.png</mask></segm>")


EXPORTS = [
    *(
        write_cvat_coco,
        write_compressed_coco,
        write_label_studio_coco,
        write_ultralytics,
        write_label_studio_yolo,
    ),
    *(write_labelme_json, write_labelme_xml, write_labelme_xml_mask),
]
