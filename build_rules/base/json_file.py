"""Formats every JSON file that a user may read."""

import msgspec


def json_bytes(content: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"
