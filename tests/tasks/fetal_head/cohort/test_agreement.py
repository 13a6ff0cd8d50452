import numpy as np
import pytest

from foveal.task_api.agreement import Agreement, compute_icc


def test_compute_icc_matches_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert compute_icc(np.array(ratings)) == pytest.approx(0.29, abs=0.001)


def test_from_pairs_computes_limits_of_agreement():
    agreement = Agreement.from_pairs([(11, 10), (23, 20), (29, 30)])
    assert (agreement.bias, agreement.std) == (1, 2)
    assert agreement.limits == pytest.approx((-2.92, 4.92))
    assert agreement.mean_absolute_error == pytest.approx(5 / 3)


def test_from_pairs_omits_undefined_statistics():
    assert Agreement.from_pairs([(11, 10)]) == Agreement(1, 1)
    assert Agreement.from_pairs([(10, 10), (10, 10)]).icc is None
