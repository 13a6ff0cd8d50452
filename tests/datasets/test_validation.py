import time

import pytest

from foveal.datasets.validation import collect_dataset_errors, load_valid_items
from foveal.errors import DatasetValidationError, InputError


def load_even_number(number):
    time.sleep(0.01 * (5 - number))  # later items finish first
    if number % 2:
        raise InputError(f"item {number} is odd")
    return number


def test_load_valid_items_preserves_order_and_reports_every_error():
    with (
        pytest.raises(DatasetValidationError) as caught,
        collect_dataset_errors(),
    ):
        loaded_items = load_valid_items(load_even_number, range(5))
    assert loaded_items == [0, 2, 4]
    assert caught.value.errors == ["item 1 is odd", "item 3 is odd"]


def test_load_valid_items_raises_first_error_if_none_are_collected():
    with pytest.raises(InputError, match="item 1"):
        load_valid_items(load_even_number, range(5))
