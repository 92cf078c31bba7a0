import contextlib

import pytest
from serial.tools import list_ports

from build_rules.platforms.devices.ports import SerialLink
from tests.firmware.workshop import shared_workshop
from tests.platforms.devices.mock_board import MockBoard


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp())


@pytest.fixture
def plug_in(monkeypatch):
    """Makes a MockBoard, with the host's RTS line wired to its reset."""
    with contextlib.ExitStack() as stack:

        def make(*arguments, **options):
            board = stack.enter_context(MockBoard(*arguments, **options))
            restart = SerialLink.restart
            monkeypatch.setattr(SerialLink, "restart", lambda link, wiring: (restart(link, wiring), board.reset()))
            return board

        yield make


@pytest.fixture(autouse=True)
def _no_port_of_this_machine(monkeypatch):
    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    monkeypatch.setattr(list_ports, "comports", list)
