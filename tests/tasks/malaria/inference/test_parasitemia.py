import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from foveal.tasks.malaria.inference.parasitemia import Parasitemia


def test_from_counts_raises_upper_limit_by_miss_rate():
    exact = Parasitemia.from_counts(40, 1000, 0)
    assert Parasitemia.from_counts(40, 1000, 0, 20).high == pytest.approx(exact.high / 0.8)


@given(cell_count=st.integers(1, 50_000), fraction=st.floats(0, 1), rate=st.floats(0, 100))
def test_from_counts_widens_exact_interval_by_false_positives(cell_count, fraction, rate):
    infected_count = round(fraction * cell_count)
    exact = Parasitemia.from_counts(infected_count, cell_count, 0)
    widened = Parasitemia.from_counts(infected_count, cell_count, rate)
    expected = [100 * limit for limit in binomtest(infected_count, cell_count).proportion_ci()]
    assert (exact.low, exact.high) == pytest.approx(expected, abs=1e-6)
    assert 0 <= widened.low <= exact.low + 1e-9
    assert widened.percent <= widened.high == exact.high
