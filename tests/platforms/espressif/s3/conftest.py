import pytest

from tests.firmware.workshop import shared_workshop


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp(), "esp32s3")
