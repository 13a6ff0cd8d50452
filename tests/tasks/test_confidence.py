"""The confidence that triage sorts whole results by."""

import numpy as np
import pytest
from support.samples import malaria, roads

import foveal


def test_field_confidence_is_the_lowest_score_of_a_counted_cell(tmp_path):
    result = foveal.count_cells(malaria.write_input(tmp_path))
    assert result.confidence == min(cell.score for cell in result.cells if not cell.cut)
    assert 0 < result.confidence < 1


def test_network_confidence_is_weighted_by_length(tmp_path):
    network = foveal.extract_roads(roads.write_input(tmp_path))
    confidences, lengths = np.transpose([(r.confidence, r.length_m) for r in network.roads])
    assert network.confidence == pytest.approx(confidences @ lengths / lengths.sum(), abs=1e-3)
