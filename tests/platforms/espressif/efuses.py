"""Where each eFuse lies, according to the tables that Espressif ships with espefuse. They are read as data."""

import importlib.metadata
import re
from collections import defaultdict

# The address of each block's first word.
BLOCKS = {"esp32": [0x3FF5A000], "esp32c3": [0x6000882C, 0x60008844], "esp32s3": [0x6000702C, 0x60007044, 0x6000705C]}


def efuse_words(chip, **fields):
    """The registers, by address, of a chip in which these fields are burnt."""
    table = importlib.metadata.distribution("esptool").locate_file(f"espefuse/efuse_defs/{chip}.yaml").read_text()
    words = defaultdict(int)
    for name, value in fields.items():
        block, word, bit = map(
            int, re.search(rf"\s{name} *:.*?blk *: (\d+), word: (\d+), pos *: (\d+)", table).groups()
        )
        for at in (0, 1):  # A field may go on in the next word.
            if (part := value << bit >> 32 * at & 0xFFFFFFFF) or not at:
                words[BLOCKS[chip][block] + 4 * (word + at)] |= part
    return dict(words)
