import contextlib

import pytest
from serial.tools import list_ports

from build_rules.platforms.devices.ports import SerialLink
from tests.firmware.workshop import Probe, shared_workshop
from tests.platforms.devices.mock_board import MockBoard


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return shared_workshop(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def other_firmware(tmp_path_factory):
    """ESP32 firmware that differs from `workshop.standard` in its weights and its flash size."""
    return shared_workshop(tmp_path_factory.getbasetemp()).build([Probe(seed=3)], flash_size=1 << 20)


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


@pytest.fixture
def quick_flashers(tmp_path_factory, monkeypatch):
    """Cuts the sleeps of esptool and kflash to a tenth. They wait for reset lines, which virtual chips do not have.

    Returns a function that adds Python code to the start-up of both programs.
    """
    start_up = tmp_path_factory.mktemp("site") / "sitecustomize.py"
    start_up.write_text("import time\ntime.sleep = lambda seconds, sleep=time.sleep: sleep(seconds / 10)\n")
    monkeypatch.setenv("PYTHONPATH", str(start_up.parent))
    return lambda code: start_up.write_text(f"{start_up.read_text()}{code}\n")


@pytest.fixture(autouse=True)
def _no_port_of_this_machine(monkeypatch):
    monkeypatch.delenv("DOIT_EDGE_PORT", raising=False)
    monkeypatch.setattr(list_ports, "comports", list)
