"""The limits of a road network's configuration."""

import pytest

from foveal.tasks.roads.config import Config


def test_window_must_exceed_its_halos():
    multiple = Config().multiple
    assert Config(window=3 * multiple).window == 3 * multiple
    with pytest.raises(ValueError, match=f"window must be 0 or at least {3 * multiple}"):
        Config(window=2 * multiple)
