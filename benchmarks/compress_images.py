"""Copy a dataset with its images as lossy WebP, which is how the shipped models read large sets.

Masks and tables are copied unchanged, so --max-size is only for datasets without masks.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from foveal.datasets.pairing import is_label

IMAGE_SUFFIXES = {".png", ".jpg"}


def compress_image(source: Path, target: Path, options: argparse.Namespace) -> None:
    image = Image.open(source).convert("L" if options.gray else "RGB")
    if options.max_size:
        image.thumbnail((options.max_size,) * 2, Image.Resampling.LANCZOS, reducing_gap=None)
    if options.black_as_alpha:
        image.putalpha(Image.fromarray(np.asarray(image).any(2)))
    image.save(target.with_suffix(".webp"), quality=options.quality)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--quality", type=int, default=90)
    parser.add_argument("--max-size", type=int, help="the limit on the longer side, in pixels")
    parser.add_argument("--gray", action="store_true")
    parser.add_argument("--black-as-alpha", action="store_true", help="keeps a cell's mask exact")
    options = parser.parse_args()
    for path in sorted(filter(Path.is_file, options.source.rglob("*"))):
        relative_path = path.relative_to(options.source)
        target = options.output / relative_path
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in IMAGE_SUFFIXES and not is_label(relative_path):
            compress_image(path, target, options)
        else:
            shutil.copyfile(path, target)


if __name__ == "__main__":
    main()
