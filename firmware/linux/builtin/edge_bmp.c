/* Uncompressed BMP. The offsets are those of BITMAPFILEHEADER and BITMAPINFOHEADER in Microsoft's wingdi.h. */
#include <stdlib.h>

#include "edge_picture.h"

enum { PIXELS_AT = 10, INFO = 14, WIDTH = 18, HEIGHT = 22, BITS = 28, COMPRESSION = 30, COLOURS = 46, MASKS = 54 };
enum { BI_RGB = 0, BI_BITFIELDS = 3 };

#define INFO_BYTES 40

static uint32_t field(const edge_file *file, size_t at, int bytes) {
    if (at + (size_t)bytes > file->size) {
        edge_unreadable(file, "the file is cut short");
    }
    return edge_number(file->data + at, bytes, false);
}

/* Scales the bits that the mask selects to 0..255. */
static uint8_t masked(uint32_t pixel, uint32_t mask) {
    return mask ? (uint8_t)((uint64_t)(pixel & mask) * 255 / mask) : 0;
}

/* Reads a palette index of 1, 4 or 8 bits. The leftmost pixel of a byte is in its highest bits. */
static unsigned palette_index(const uint8_t *row, size_t x, unsigned bits) {
    return row[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1u << bits) - 1);
}

edge_picture edge_decode_bmp(const edge_file *file) {
    const size_t start = field(file, PIXELS_AT, 4), info_bytes = field(file, INFO, 4);
    const unsigned bits = field(file, BITS, 2), compression = field(file, COMPRESSION, 4);
    const int64_t signed_height = (int32_t)field(file, HEIGHT, 4);
    const bool indexed = bits == 1 || bits == 4 || bits == 8, direct = bits == 16 || bits == 24 || bits == 32;
    uint32_t masks[3] = {bits == 16 ? 0x7C00 : 0xFF0000, bits == 16 ? 0x3E0 : 0xFF00, bits == 16 ? 0x1F : 0xFF};

    if (info_bytes < INFO_BYTES ||
        !(compression == BI_RGB ? indexed || direct : compression == BI_BITFIELDS && direct)) {
        edge_unreadable(file, "it is a compressed or an OS/2 BMP; save it with 24 bits, or as PNG");
    }
    for (size_t channel = 0; compression == BI_BITFIELDS && channel < 3; channel++) {
        masks[channel] = field(file, MASKS + 4 * channel, 4);
    }
    const edge_picture picture = edge_blank_picture(file, (int32_t)field(file, WIDTH, 4), llabs(signed_height));
    const size_t width = (size_t)picture.width, height = (size_t)picture.height, stride = (width * bits + 31) / 32 * 4;
    const uint32_t colours = field(file, COLOURS, 4);
    uint8_t *out = picture.pixels;

    if (start + stride * (height - 1) + (width * bits + 7) / 8 > file->size) {
        edge_unreadable(file, "the file is cut short");
    }
    for (size_t y = 0; y < height; y++) {
        const uint8_t *row = file->data + start + stride * (signed_height < 0 ? y : height - 1 - y);

        for (size_t x = 0; x < width; x++) {
            const size_t index = indexed ? palette_index(row, x, bits) : 0;
            const uint32_t pixel = direct                        ? edge_number(row + x * bits / 8, (int)bits / 8, false)
                                   : colours && index >= colours ? 0
                                                                 : field(file, INFO + info_bytes + 4 * index, 4);

            for (int channel = 0; channel < 3; channel++) {
                *out++ = masked(pixel, masks[channel]);
            }
        }
    }
    return picture;
}
