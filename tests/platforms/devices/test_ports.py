import errno
import os
import termios
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports

from build_rules.base.errors import EdgeError
from build_rules.platforms.devices import ports
from build_rules.project.targets import load_board

CP2102 = SimpleNamespace(device="/dev/ttyUSB0", description="CP2102", vid=0x10C4, pid=0xEA60)
CH340 = SimpleNamespace(device="/dev/ttyUSB1", description="CH340", vid=0x1A86)
MODEM = SimpleNamespace(device="/dev/ttyACM0", description="a modem", vid=0x1199)
BUILT_IN = SimpleNamespace(device="/dev/ttyS0", description="n/a", vid=None)


@pytest.fixture
def attach(monkeypatch):
    """Mocks the system's list of ports."""
    return lambda *found: monkeypatch.setattr(list_ports, "comports", lambda: found)


@pytest.fixture
def pty():
    ours, theirs = os.openpty()
    yield os.ttyname(theirs)
    os.close(ours)
    os.close(theirs)


def test_the_flag_beats_the_environment_which_beats_detection(attach, monkeypatch):
    attach(BUILT_IN, MODEM, CP2102)
    said = []
    assert ports.choose(None, said.append) == "/dev/ttyUSB0"
    monkeypatch.setenv("DOIT_EDGE_PORT", "COM7")
    assert (ports.choose(None, said.append), ports.choose("COM3", said.append)) == ("COM7", "COM3")
    assert said == ["using /dev/ttyUSB0 (CP2102)"]


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ([BUILT_IN], "no serial port was found.*--port virtual"),
        ([MODEM], "no serial port looks like a board's.*ttyACM0.*--port"),
        ([CH340, CP2102], "several serial ports.*ttyUSB0.*ttyUSB1.*DOIT_EDGE_PORT"),
    ],
)
def test_no_port_is_guessed(attach, found, message):
    attach(*found)
    with pytest.raises(EdgeError, match=f"(?s){message}"):
        ports.choose(None, print)


def refusal(name):
    with pytest.raises(EdgeError) as caught, ports.open_port(str(name), 115_200):
        pass
    assert caught.value.where == str(name)
    return str(caught.value)


def test_a_missing_port_is_answered_with_those_that_exist(attach, tmp_path):
    attach(CP2102)
    assert "there is no such port\n  found /dev/ttyUSB0\n  fix: plug the board in" in refusal(tmp_path / "ttyUSB9")


def test_a_busy_port_is_named_as_busy(pty):
    with ports.open_port(pty, 115_200):
        assert "the port is busy\n  fix: close the monitor" in refusal(pty)


def test_a_file_is_not_taken_for_a_port(tmp_path):
    (tmp_path / "notes").write_text("kept")
    assert "not a serial port" in refusal(tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "kept"


def test_a_forbidden_port_names_the_group(pty, monkeypatch):
    """With a mock of the system's refusal, since root is never refused."""

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(os, "open", refuse)
    assert "usermod -aG dialout" in refusal(pty)


def test_a_board_that_is_unplugged_is_an_error():
    ours, theirs = os.openpty()
    with ports.open_port(os.ttyname(theirs), 115_200) as link:
        os.close(ours)
        os.close(theirs)
        with pytest.raises(EdgeError, match="the port has gone"):
            link.read(1)


def test_a_preset_picks_one_port_of_a_twin_bridge_but_not_one_of_two_boards(attach):
    def ftdi(number, serial_number):
        name = f"/dev/ttyUSB{number}"
        return SimpleNamespace(device=name, description="", vid=0x0403, pid=0x6010, serial_number=serial_number)

    attach(ftdi(1, "A"), ftdi(0, "A"))
    presets = load_board("k210").presets
    # The table in U-Boot's doc/board/sipeed/maix.rst.
    for preset, number in {"bit_mic": 0, "maixduino": 0, "goE": 1}.items():
        assert ports.choose(None, print, presets[preset].twin_port) == f"/dev/ttyUSB{number}"
    assert ports.choose(None, print, presets["trainer"].twin_port) == "/dev/ttyUSB0"
    attach(ftdi(10, "A"), ftdi(9, "A"))
    assert ports.choose(None, print, presets["trainer"].twin_port) == "/dev/ttyUSB9"
    attach(ftdi(1, "A"), ftdi(0, "B"))
    with pytest.raises(EdgeError, match="several serial ports"):
        ports.choose(None, print, presets["maixduino"].twin_port)


@pytest.mark.parametrize(
    ("wiring", "states"),
    [
        (load_board("esp32").wiring, [(False, True), (False, False)]),
        (load_board("k210").presets["kd233"], [(True, False), (False, False)]),
    ],
)
def test_a_restart_pulses_the_line_that_the_board_wires_to_reset(wiring, states):
    seen = []

    class MockPort:
        rts = False
        dtr = property(fset=lambda self, level: seen.append((level, self.rts)))

        def reset_input_buffer(self):
            assert len(seen) == 1, "only while the chip is held, or its banner could be lost"

    ports.SerialLink(MockPort(), "mock").restart(wiring)
    assert seen == states


@pytest.mark.parametrize(
    ("product", "states", "hangs_up"),
    [(0xEA64, ["dtr", "", "rts", "dtr rts", "dtr"], False), (0xEA60, ["", "rts", ""], True)],
)
def test_a_cp2102c_gets_espressifs_sequence_and_keeps_dtr_asserted(attach, pty, monkeypatch, product, states, hangs_up):
    """A pty has no DTR or RTS, so the two lines are mocks. The states are those of HardReset in esptool's reset.py."""
    seen = []

    def record(port):
        if (state := " ".join(["dtr"] * port.dtr + ["rts"] * port.rts)) not in seen[-1:]:
            seen.append(state)

    monkeypatch.setattr(serial.Serial, "_update_dtr_state", record)
    monkeypatch.setattr(serial.Serial, "_update_rts_state", record)
    attach(SimpleNamespace(device=pty, vid=0x10C4, pid=product))
    with ports.open_port(pty, 115_200) as link:
        settings = termios.tcgetattr(link._port)
        settings[2] |= termios.HUPCL
        termios.tcsetattr(link._port, termios.TCSANOW, settings)
        link.restart(load_board("esp32").wiring)
        assert bool(termios.tcgetattr(link._port)[2] & termios.HUPCL) == hangs_up
    assert seen == states
