import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foveal.datasets.sampling import WeightedSampler, sample_stratified


def test_weighted_sampler_follows_the_weights():
    sampler = WeightedSampler([0, 1, 3, 0])
    rng = np.random.default_rng(0)
    counts = np.bincount([sampler.sample_index(rng) for _ in range(4000)], minlength=4)
    assert counts[0] == counts[3] == 0
    np.testing.assert_allclose(counts[1:3], [1000, 3000], atol=100)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 64))
def test_sample_stratified_is_within_one_of_each_expected_count(weights, count):
    keys = sample_stratified(np.random.default_rng(count), dict(enumerate(weights)), count)
    expected = count * np.divide(weights, sum(weights))
    assert np.abs(np.bincount(keys, minlength=len(weights)) - expected).max() < 1
