"""Writes text as a C string literal."""


def whole_string(text: str | None) -> str:
    """Return a literal with exactly the bytes of `text`. Any byte that could be C syntax is escaped in octal."""
    if text is None:
        return "NULL"
    plain = (chr(byte) if 0x20 <= byte < 0x7F and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
