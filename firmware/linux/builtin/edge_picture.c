/* The parts of picture decoding that BMP, PNG and JPEG share. */
#include "edge_picture.h"

#include <stdlib.h>
#include <string.h>

#define MOST_PIXELS 89478485 /* Pillow's default limit. The host allows more: see build_rules/base/limits.py. */
#define ORIENTATION_TAG 0x0112
#define TIFF_ENTRY_BYTES 12

void edge_unreadable(const edge_file *file, const char *why) {
    edge_fail("%s: cannot read the picture: %s", file->path, why);
}

edge_picture edge_blank_picture(const edge_file *file, int64_t width, int64_t height) {
    if (width < 1 || height < 1 || width > MOST_PIXELS / height) {
        edge_unreadable(file, "it has no pixels, or more than 89 million");
    }
    return (edge_picture){(int)width, (int)height, 3, edge_allocate((size_t)(width * height), 3)};
}

/* Returns the Orientation tag, from 1 (upright) to 8: Exif 2.32, sections 4.5.2 and 4.6.4. */
static unsigned orientation(const uint8_t *exif, size_t size) {
    if (size < 8) {
        return 1;
    }
    const bool big = exif[0] == 'M';
    size_t at = (size_t)edge_number(exif + 4, 4, big) + 2;

    for (unsigned left = at <= size ? edge_number(exif + at - 2, 2, big) : 0; left > 0; left--) {
        if (at + TIFF_ENTRY_BYTES > size) {
            break;
        }
        if (edge_number(exif + at, 2, big) == ORIENTATION_TAG) {
            const bool is_long = edge_number(exif + at + 2, 2, big) == 4;

            return edge_number(exif + at + 8, is_long ? 4 : 2, big);
        }
        at += TIFF_ENTRY_BYTES;
    }
    return 1;
}

void edge_orient(edge_picture *picture, const uint8_t *exif, size_t size) {
    const unsigned tag = orientation(exif, size);

    if (tag < 2 || tag > 8) {
        return;
    }
    const bool transposed = tag >= 5;
    const bool from_right = tag == 2 || tag == 3 || tag == 7 || tag == 8;
    const bool from_bottom = tag == 3 || tag == 4 || tag == 6 || tag == 7;
    const size_t width = (size_t)picture->width, height = (size_t)picture->height;
    uint8_t *upright = edge_allocate(width * height, 3);

    for (size_t y = 0; y < height; y++) {
        for (size_t x = 0; x < width; x++) {
            const size_t from = (from_bottom ? height - 1 - y : y) * width + (from_right ? width - 1 - x : x);

            memcpy(upright + 3 * (transposed ? x * height + y : y * width + x), picture->pixels + 3 * from, 3);
        }
    }
    free(picture->pixels);
    *picture = (edge_picture){(int)(transposed ? height : width), (int)(transposed ? width : height), 3, upright};
}

static bool starts_with(const edge_file *file, const char *magic) {
    return file->size >= strlen(magic) && memcmp(file->data, magic, strlen(magic)) == 0;
}

edge_picture edge_decode(const edge_file *file) {
    if (starts_with(file, "BM")) {
        return edge_decode_bmp(file);
    }
    if (starts_with(file, "\x89PNG\r\n\x1A\n")) {
        return edge_decode_png(file);
    }
    if (starts_with(file, "\xFF\xD8\xFF")) {
        return edge_decode_jpeg(file);
    }
    edge_unreadable(file, "it is not a BMP, PNG or JPEG file");
}
