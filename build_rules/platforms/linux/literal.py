"""Text in generated C."""


def whole_string(text: str | None) -> str:
    """A literal with exactly these bytes, however many. All that could be syntax is written in octal."""
    if text is None:
        return "NULL"
    plain = (chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
