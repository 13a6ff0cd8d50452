"""What an output directory's results say together: agreement, growth and subjects."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

from foveal.task_api.agreement import Agreement, plot_bland_altman
from foveal.task_api.job import ReportTable, ResultContext, Summary, SummaryFigure, SummaryInput
from foveal.tasks.fetal_head.inference.views import Plane
from foveal.tasks.fetal_head.scan_options import OptionSources
from foveal.tasks.fetal_head.scan_tables import ScanTable

_MEASUREMENT_LABELS = {
    "hc_mm": "HC (mm)",
    "bpd_mm": "BPD, outer to outer (mm)",
    "bpd_outer_inner_mm": "BPD, outer to inner (mm)",
    "ofd_mm": "OFD (mm)",
    "aop_deg": "Angle of progression (degrees)",
}
_INVALID_PLANES = {plane.name.lower() for plane in Plane if not plane.is_valid_for_biometry}
_MAX_DISAGREEMENTS = 10

type Row = dict[str, object]


def create_context(path: Path, sources: OptionSources, previous: ResultContext) -> ResultContext:
    """Return the scan's subject, manual measurements and other cells. The rest stays as stored."""
    context = dict(previous)
    if sources.reference:
        context["reference"] = dict(sources.reference.find_metadata(path).measurements)
        context["columns"] = sources.reference.rows.find_extra_cells(path)
    for table in (sources.reference, sources.pixel_size, sources.age):
        # A "group" column identifies subjects for training, but is a study arm in a cohort.
        if isinstance(table, ScanTable) and table.headings.get("subject", "group") != "group":
            metadata = table.find_metadata(path)
            return context | {"subject": metadata.subject, "site": metadata.site}
    return context


def summarize_cohort(results: Iterable[SummaryInput]) -> Summary:
    results = list(results)
    scans = _drop_copies(results)
    compared = {
        name: compared_scans
        for name in _MEASUREMENT_LABELS
        if (compared_scans := [scan for scan in scans if _get_difference(scan, name) is not None])
    }
    pairs = {
        name: [(scan.fields[name], _get_reference(scan)[name]) for scan in compared_scans]
        for name, compared_scans in compared.items()
    }
    agreement_rows = [_create_agreement_row(name, pairs[name], scans) for name in pairs]
    tables = {"agreement": agreement_rows, "subjects": _create_subject_rows(scans)}
    report_tables = [_list_disagreements(name, compared[name]) for name in list(compared)[:1]]
    if agreement_rows:
        report_tables.insert(0, ReportTable("Agreement with the reference", agreement_rows))
    return Summary(
        tables={stem: rows for stem, rows in tables.items() if rows},
        lines=_describe_agreement(agreement_rows, results),
        figures=_create_figures(pairs, scans),
        report_tables=report_tables,
        extra_columns={
            result.source: columns for result in results if (columns := _get_extra_columns(result))
        },
    )


def _drop_copies(results: Sequence[SummaryInput]) -> list[SummaryInput]:
    """Keep one of the byte-identical scans that have the same subject and reference."""
    scans: dict[object, SummaryInput] = {}
    for result in results:
        key = (result.content_hash or result.source, _get_subject_key(result))
        scans.setdefault((*key, *_get_reference(result).items()), result)
    return list(scans.values())


def _get_subject_key(scan: SummaryInput) -> tuple[str, str]:
    site = scan.context.get("site") or ""
    subject = scan.context.get("subject") or ""
    return site.casefold(), subject.casefold()


def _get_reference(scan: SummaryInput) -> dict[str, float]:
    return dict(scan.context.get("reference", {}))


def _get_difference(scan: SummaryInput, name: str) -> float | None:
    predicted: float | None = scan.fields.get(name)
    reference = _get_reference(scan).get(name)
    return None if predicted is None or reference is None else predicted - reference


def _round_value(value: float | None, decimals: int = 2) -> float | None:
    return None if value is None else round(value, decimals)


def _get_extra_columns(scan: SummaryInput) -> Row:
    columns: Row = {key: scan.context[key] for key in ("subject", "site") if scan.context.get(key)}
    for name, reference in _get_reference(scan).items():
        columns[f"reference_{name}"] = round(reference, 4)
        columns[f"difference_{name}"] = _round_value(_get_difference(scan, name))
    for heading, text in scan.context.get("columns", {}).items():
        columns[f"{heading} (table)" if heading in columns else heading] = text
    return columns


def _create_agreement_row(
    name: str, pairs: list[tuple[float, float]], scans: list[SummaryInput]
) -> Row:
    agreement = Agreement.from_pairs(pairs)
    lower_limit, upper_limit = agreement.limits or (None, None)
    return {
        "measurement": name,
        "scans": len(pairs),
        "not_measured": sum(name in _get_reference(scan) for scan in scans) - len(pairs),
        "bias": _round_value(agreement.bias),
        "sd": _round_value(agreement.std),
        "lower_limit": _round_value(lower_limit),
        "upper_limit": _round_value(upper_limit),
        "mean_absolute_error": _round_value(agreement.mean_absolute_error),
        "icc": _round_value(agreement.icc, 4),
    }


def _describe_agreement(rows: list[Row], results: list[SummaryInput]) -> list[str]:
    lines = []
    for row in rows:
        label = _MEASUREMENT_LABELS[str(row["measurement"])]
        line = f"{label}, model minus reference: n = {row['scans']}, bias {row['bias']:+.2f}"
        if row["sd"] is not None:
            line += f", 95% limits {row['lower_limit']:+.2f} to {row['upper_limit']:+.2f}"
        lines.append(line if row["icc"] is None else f"{line}, ICC {row['icc']:.3f}")
    referenced = [result for result in results if "reference" in result.context]
    if missing_count := sum(not _get_reference(result) for result in referenced):
        lines.append(f"The reference has no measurement for {missing_count} of the scans.")
    if not rows and missing_count < len(referenced):
        lines.append("No scan has both a result and a reference value. Millimeters need a scale.")
    return lines


def _list_disagreements(name: str, scans: list[SummaryInput]) -> ReportTable:
    ranked = sorted(scans, key=lambda scan: -abs(_get_difference(scan, name) or 0))
    largest = ranked[:_MAX_DISAGREEMENTS]
    rows = [
        {
            "scan": scan.source.name,
            "model": scan.fields[name],
            "reference": _round_value(_get_reference(scan)[name]),
            "difference": _round_value(_get_difference(scan, name)),
            "plane": scan.fields.get("plane"),
            "confidence": scan.fields.get("confidence"),
        }
        for scan in largest
    ]
    title = f"Largest disagreements: {_MEASUREMENT_LABELS[name]}"
    return ReportTable(title, rows, [scan.source for scan in largest])


def _create_figures(
    pairs: dict[str, list[tuple[float, float]]], scans: list[SummaryInput]
) -> list[SummaryFigure]:
    growth_points = [
        (scan.options["age"], scan.fields["hc_mm"])
        for scan in scans
        if scan.fields.get("hc_centile") is not None
    ]
    has_growth_plot = len(growth_points) > 1
    if not (pairs or has_growth_plot):
        return []
    from foveal.tasks.fetal_head.cohort import plots  # Matplotlib is slow to import.

    figures = []
    if pairs:
        labeled_pairs = {_MEASUREMENT_LABELS[name]: values for name, values in pairs.items()}
        draw = partial(plot_bland_altman, labeled_pairs)
        figures.append(SummaryFigure("bland-altman", "Agreement with the reference", draw))
    if has_growth_plot:
        draw = partial(plots.plot_centiles, growth_points)
        figures.append(SummaryFigure("centiles", "Head circumference by known age", draw))
    return figures


def _create_subject_rows(scans: list[SummaryInput]) -> list[Row]:
    """Return a row for each subject and known age, since a head grows between visits."""
    visits = defaultdict(list)
    for scan in scans:
        if scan.context.get("subject"):
            age_days = round(7 * (scan.options.get("age") or 0), 1)
            visits[*_get_subject_key(scan), age_days].append(scan)
    return [_summarize_visit(visits[key], key[-1]) for key in sorted(visits)]


def _summarize_visit(scans: list[SummaryInput], age_days: float) -> Row:
    measured = [scan for scan in scans if scan.status == "ok"]
    valid = [scan for scan in measured if scan.fields.get("plane") not in _INVALID_PLANES]
    row: Row = {
        "subject": scans[0].context["subject"],
        "site": scans[0].context.get("site"),
        "known_ga_days": age_days or None,
        "scans": len(scans),
        "measured": len(measured),
        "invalid_plane": len(measured) - len(valid),
    }
    for name in (*_MEASUREMENT_LABELS, "ga_days", "hc_z_score"):
        values = [
            value for scan in valid or measured if (value := scan.fields.get(name)) is not None
        ]
        row[name] = round(fmean(values), 2) if values else None
        if name == "hc_mm":
            row["hc_sd_mm"] = round(stdev(values), 2) if len(values) > 1 else None
    references = [value for scan in scans if (value := _get_reference(scan).get("hc_mm"))]
    return row | {"reference_hc_mm": round(fmean(references), 2) if references else None}
