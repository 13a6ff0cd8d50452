import pytest
from playwright.sync_api import expect
from support import add_noise, get_photo
from support.samples import malaria
from support.web import TIMEOUT_SECONDS

from foveal.imaging.drawing import encode_image
from foveal.tasks.fetal_head.data.synthetic import render_phantom

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture
def page(page):
    page.context.set_default_timeout(1000 * TIMEOUT_SECONDS)
    return page


@pytest.fixture(scope="session")
def photo_png():
    return encode_image(add_noise(get_photo(48, 64)))


@pytest.fixture(scope="session")
def scan_files():
    return {f"{seed}.png": encode_image(render_phantom(seed=seed)) for seed in range(2)}


@pytest.fixture(scope="session")
def field_files():
    return {f"{seed}.png": encode_image(malaria.get_smear(4, 5, 0.2, seed)[0]) for seed in range(2)}
