"""Each slide's parasitemia, from the fields that the user pools."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foveal.task_api.job import ResultContext, Summary, SummaryInput
from foveal.tasks.malaria.inference.parasitemia import Parasitemia
from foveal.tasks.malaria.options import (
    DEFAULT_RED_CELLS_PER_UL,
    DIRECTORY_RULES,
    NO_POOLING,
    MalariaOptions,
    is_slide_table,
    normalize_name,
    read_slide_table,
)

_MIN_RELIABLE_CELL_COUNT = 2000
_MAX_PRINTED_SLIDES = 12
_WILDCARDS = {"{slide}": "([^/]+?)", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Slide:
    """A slide's identity. Equal names in different scopes are different slides."""

    scope: tuple[str, ...]  # the parts of a directory, or a patient and a sample
    name: str
    is_path: bool = False  # whether the name is that of a file or directory, and so exact

    @property
    def key(self) -> tuple[str, ...]:
        return (*self.scope, self.name if self.is_path else normalize_name(self.name))


def get_slide_context(
    path: Path, options: MalariaOptions, previous: ResultContext
) -> ResultContext:
    """Return the field's pooling rule or table row, and its patient's red cell count."""
    context = dict(previous)
    if options.slides and is_slide_table(options.slides):
        # A table for other files leaves this one's slide unchanged.
        if names := read_slide_table(Path(options.slides)).find_row(path):
            context |= {"rule": None, "slide": list(names)}
        context.setdefault("slide", [])
    elif options.slides:
        context |= {"rule": options.slides, "slide": []}
    if options.red_cells_per_ul is not None:
        context["red_cells_per_ul"] = options.red_cells_per_ul
    return context


def find_slide(path: Path, context: ResultContext) -> Slide | None:
    """Return the slide that a field's context assigns it to, if any."""
    if names := context.get("slide"):
        return Slide(tuple(names[:-1]), names[-1])
    rule = context.get("rule") or NO_POOLING
    if rule.lower() in DIRECTORY_RULES:
        return Slide(path.parent.parent.parts, path.parent.name, is_path=True)
    if rule.lower() == NO_POOLING:
        return None
    parts = re.split(r"(\{slide\}|\*|\?)", rule.replace("\\", "/"))
    pattern = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    match = re.search(rf"/{pattern}(\.\w+)?$", path.as_posix(), re.I)
    return match and Slide(Path(path.as_posix()[: match.start()]).parts, match[1])


def summarize_slides(results: Iterable[SummaryInput]) -> Summary:
    results = list(results)
    # A field that was added without options follows the rule of its directory's other fields.
    rules = {
        result.source.parent: rule for result in results if (rule := result.context.get("rule"))
    }
    slides: dict[tuple[str, ...], Slide] = {}
    members: dict[tuple[str, ...], list[SummaryInput]] = defaultdict(list)
    unpooled_keys = set()
    for result in results:
        path = result.source
        context = result.context if "slide" in result.context else {"rule": rules.get(path.parent)}
        if not (slide := find_slide(path, context)):
            slide = Slide(path.parent.parts, path.name, is_path=True)
            unpooled_keys.add(slide.key)
        slides.setdefault(slide.key, slide)
        members[slide.key].append(result)
    slide_counts = Counter(
        content_hash
        for fields in members.values()
        for content_hash in {field.content_hash for field in fields} - {None}
    )
    rows = [
        _build_row(name, fields, slide_counts)
        for name, fields in zip(_get_unique_names(slides.values()), members.values(), strict=True)
    ]
    lines = [
        _format_row(row)
        for row, key in zip(rows, slides, strict=True)
        if row["fields"] and (key not in unpooled_keys or len(rows) == 1)
    ][:_MAX_PRINTED_SLIDES]
    unpooled_count = len(unpooled_keys)
    if unpooled_count and any("slide" in result.context for result in results):
        lines.append(f"--slides names no slide for {unpooled_count} of the fields: each has a row")
    elif unpooled_count > 1:
        lines.append("each field has its own row in slides.csv: pass --slides to pool them")
    return Summary({"slides": rows}, lines)


def _get_unique_names(slides: Iterable[Slide]) -> list[str]:
    """Return the names, with as much of their scopes as distinguishes all of them."""
    paths = [(*slide.scope, slide.name) for slide in slides]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(path[-depth:]).replace("//", "/") for path in paths]


def _build_row(
    name: str, results: Sequence[SummaryInput], slide_counts: Counter[str | None]
) -> dict[str, Any]:
    """`slide_counts` has the number of slides that contain each content hash."""
    distinct = {result.content_hash or result.source: result for result in results}.values()
    fields = [result.fields for result in distinct if result.fields["red_cells"] is not None]
    excluded_count = len(distinct) - len(fields)
    shared_count = sum(slide_counts[result.content_hash] > 1 for result in distinct)
    concentrations = Counter(filter(None, (r.context.get("red_cells_per_ul") for r in results)))
    concentration = max(
        concentrations, key=concentrations.__getitem__, default=DEFAULT_RED_CELLS_PER_UL
    )
    red_cells = sum(field["red_cells"] for field in fields)
    infected = sum(field["infected"] for field in fields)
    false_positive_percent = max((field["false_alarm_percent"] for field in fields), default=0)
    total = Parasitemia.from_records(fields) if fields else None
    gametocyte_counts = [field.get("gametocytes") for field in fields]
    has_stages = bool(fields) and None not in gametocyte_counts
    gametocytes = sum(filter(None, gametocyte_counts))
    notes = {
        "no field was counted": not total,
        "not distinguishable from false alarms": total and not total.exceeds_false_positives,
        f"fewer than {_MIN_RELIABLE_CELL_COUNT:,} cells counted": (
            0 < red_cells < _MIN_RELIABLE_CELL_COUNT
        ),
        f"{excluded_count} of its fields gave no count": total and excluded_count,
        "identical files were counted once": len(distinct) < len(results),
        f"{shared_count} of its fields also occur in another slide": shared_count,
        "its fields have different red cell counts: the most frequent was used": (
            len(concentrations) > 1
        ),
    }
    return {
        "slide": name,
        "fields": len(fields),
        "fields_left_out": excluded_count,
        "red_cells": total and red_cells,
        "infected": total and infected,
        "parasitaemia_percent": total and round(total.percent, 4),
        "interval_low_percent": total and round(total.low, 4),
        "interval_high_percent": total and round(total.high, 4),
        "parasites_per_ul": total and round(total.percent / 100 * concentration),
        "red_cells_per_ul": round(concentration),
        "false_alarm_percent": total and round(false_positive_percent, 4),
        "stages": "all",
        "notes": "; ".join(note for note, applies in notes.items() if applies),
        "gametocytes": gametocytes if has_stages else None,
        "asexual_parasitaemia_percent": (
            round(100 * (infected - gametocytes) / red_cells, 4) if has_stages else None
        ),
    }


def _format_row(row: dict[str, Any]) -> str:
    template = (
        "{slide}: {infected:,} of {red_cells:,} red cells infected, {parasitaemia_percent:.2f}% of "
        "all stages (95% interval {interval_low_percent:.2f} to {interval_high_percent:.2f}), "
        "{parasites_per_ul:,} per µL"
    )
    return "; ".join(filter(None, [template.format(**row), row["notes"]]))
