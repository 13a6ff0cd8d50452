"""The batch steps that the restoration tasks share: one image in, one image out."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from foveal.errors import UsageError
from foveal.imaging.display import render_thumbnail_source
from foveal.io.formats import ImageFormat, detect_output_format
from foveal.io.images.image import ImageData
from foveal.io.images.read_write import get_write_warnings, write_image
from foveal.io.images.sidecars import find_mask_file, find_sidecars, get_sidecar_suffixes
from foveal.task_api.job import Job, Outcome, Writer
from foveal.task_api.options import Options


class RestorationOptions(Options, Protocol):
    @property
    def format(self) -> ImageFormat | None: ...


class RestorationJob[OptionsT: RestorationOptions](Job[OptionsT, OptionsT, ImageData]):
    def get_output_suffixes(self, path: Path, options: OptionsT) -> dict[str, str]:
        default_format = detect_output_format(path)
        suffix = (options.format or default_format).get_suffix(path)
        sidecar_suffixes = get_sidecar_suffixes(suffix)
        return {"image": suffix} | {name: sidecar_suffixes[name] for name in find_sidecars(path)}

    def list_dependencies(self, path: Path) -> list[Path]:
        mask_file = find_mask_file(path)
        return [*find_sidecars(path).values(), *([mask_file] if mask_file else [])]

    def get_single_file_options(self, output: Path, options: OptionsT) -> OptionsT | None:
        format = ImageFormat.from_output_path(output)
        if format and options.format not in (None, format):
            raise UsageError(f"format={options.format} contradicts the output name {output.name}")
        return replace(options, format=format) if format else None

    def resolve_options(self, path: Path, options: OptionsT) -> OptionsT:
        return options

    def build_outcome(self, restored: ImageData, options: OptionsT) -> Outcome:
        format = options.format or restored.format
        assert format is not None
        writers: dict[str, Writer] = {"image": lambda path: write_image(restored, path, format)}
        for name, content in restored.sidecars.items():
            writers[name] = partial(_write_sidecar, content)
        return Outcome(
            writers,
            warnings=get_write_warnings(restored, format),
            render_preview=partial(render_thumbnail_source, restored),
        )


def _write_sidecar(content: bytes, path: Path) -> None:
    path.write_bytes(content)
