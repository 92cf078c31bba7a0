def to_header(drawing, header, ink):
    pixels = [str(int(mark == ink)) for row in drawing.read_text().split() for mark in row]
    header.write_text(f"static const unsigned char picture[] = {{{', '.join(pixels)}}};\n")
