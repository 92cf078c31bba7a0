"""An image for tests that write flash and never boot it, so that nothing has to be compiled."""

from build_rules.platforms.devices.image import Image, Manifest, Part
from build_rules.project.board import Hardware
from build_rules.project.targets import load_board


def small_image(folder, board_name):
    board, data = load_board(board_name), bytes(range(256))
    (folder / "firmware.bin").write_bytes(data)
    offset = board.chip.boot_offset
    manifest = Manifest(build_id="0" * 16, offset=offset, parts=(Part("firmware.bin", offset, len(data)),))
    return Image(folder, manifest), Hardware(board, 115_200, 4 << 20, "targets/t.toml", "")
