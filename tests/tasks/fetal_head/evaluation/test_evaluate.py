import numpy as np
import pytest
from support.samples.fetal_head import SHORT_RECIPE, write_data


@pytest.mark.slow
def test_cross_validation_scores_each_scan_once_and_resumes(cli, tmp_path):
    directory = write_data(tmp_path / "data")
    for index in range(4, 9):
        for suffix in ("", "_Annotation"):
            source = directory / "training_set" / f"00{index % 4}_HC{suffix}.png"
            source.with_name(f"00{index}_HC{suffix}.png").write_bytes(source.read_bytes())
    recipe = SHORT_RECIPE.replace("max_steps = 60", "max_steps = 1")
    (tmp_path / "fast.toml").write_text(f'base = "default"\n{recipe}')
    arguments = ("evaluate", "fetal-head", directory, "--folds", 2, "--config", "fast.toml")
    first = cli(*arguments, "--json")
    assert first.code == 0, first.err
    assert first.err.count("training from scratch") == 2
    assert sum(row["scans"] for row in first.records if row["method"] == "FGA-Net") == 10
    second = cli(*arguments, "--json")
    assert second.records == first.records
    assert "training" not in second.err


def test_evaluate_meets_accuracy_floors(real_data, cli):
    records = cli("evaluate", "fetal-head", real_data / "fetal", "--json").records
    rows = [row for row in records if row["method"] == "FGA-Net"]
    hc18, barcelona, psfhs = (
        next(row for row in rows if name in row["data"]) for name in ("hc18", "_heads", "psfhs")
    )
    assert hc18["scans"] == 101
    assert hc18["dice"] > 97.8
    assert hc18["hc_error_mm"] < 1.9
    assert barcelona["dice"] > 94
    assert psfhs["dice"] > 94
    assert psfhs["aop_error_deg"] < 6.5
    assert min(row["measured"] for row in rows if row["view"] != "no head") >= 98
    negatives = [(row["measured"], row["scans"]) for row in rows if row["view"] == "no head"]
    percentages, scan_counts = np.transpose(negatives)
    assert np.average(percentages, weights=scan_counts) < 10
