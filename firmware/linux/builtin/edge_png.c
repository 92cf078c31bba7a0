/* PNG of every colour type and depth, interlaced or not, as in the W3C's specification. */
#include <stdlib.h>
#include <string.h>

#include "edge_picture.h"

#define SIGNATURE_BYTES 8
#define CHUNK_OVERHEAD 12 /* Length, type and CRC. */
#define HEADER_BYTES 13

enum colour_type { GREY = 0, RGB = 2, INDEXED = 3, GREY_ALPHA = 4, RGB_ALPHA = 6 };

typedef struct {
    const uint8_t *header, *exif;
    size_t exif_size, packed_size;
    uint8_t *packed;
    uint8_t palette[256][3];
    unsigned depth, type, samples;
} png;

/* The pixels of one pass: the first, and the steps to the next. */
typedef struct {
    size_t x, y, across, down;
} pass;

static const pass whole[] = {{0, 0, 1, 1}, {0}};
static const pass adam7[] = {
    {0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8}, {2, 0, 4, 4}, {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}, {0},
};

static uint32_t crc32(const uint8_t *data, size_t size) {
    uint32_t crc = UINT32_MAX;

    while (size-- > 0) {
        crc ^= *data++;
        for (int bit = 0; bit < 8; bit++) {
            crc = crc >> 1 ^ (UINT32_C(0xEDB88320) & -(crc & 1));
        }
    }
    return ~crc;
}

static void read_chunks(const edge_file *file, png *p) {
    for (size_t at = SIGNATURE_BYTES, size; at + CHUNK_OVERHEAD <= file->size; at += CHUNK_OVERHEAD + size) {
        const uint8_t *type = file->data + at + 4, *data = type + 4;

        size = edge_number(file->data + at, 4, true);
        if (at + CHUNK_OVERHEAD + size > file->size) {
            edge_unreadable(file, "the file is cut short");
        }
        if (crc32(type, 4 + size) != edge_number(data + size, 4, true)) {
            edge_unreadable(file, "a checksum is wrong");
        }
        if (memcmp(type, "IHDR", 4) == 0 && size == HEADER_BYTES) {
            p->header = data;
        } else if (memcmp(type, "PLTE", 4) == 0 && size <= sizeof p->palette) {
            memcpy(p->palette, data, size);
        } else if (memcmp(type, "IDAT", 4) == 0) {
            memcpy(p->packed + p->packed_size, data, size);
            p->packed_size += size;
        } else if (memcmp(type, "eXIf", 4) == 0) {
            p->exif = data;
            p->exif_size = size;
        } else if (memcmp(type, "IEND", 4) == 0) {
            break;
        }
    }
}

/* How many values make a pixel; 0 if there is no such kind of PNG. */
static unsigned samples_of(unsigned type, unsigned depth) {
    const bool narrow = depth == 1 || depth == 2 || depth == 4, wide = depth == 8 || depth == 16;

    switch (type) {
    case GREY: return narrow || wide;
    case INDEXED: return narrow || depth == 8;
    case GREY_ALPHA: return wide ? 2 : 0;
    case RGB: return wide ? 3 : 0;
    case RGB_ALPHA: return wide ? 4 : 0;
    default: return 0;
    }
}

static int predict(unsigned filter, int left, int above, int corner) {
    const int to_left = abs(above - corner), to_above = abs(left - corner), to_corner = abs(left + above - 2 * corner);

    switch (filter) {
    case 1: return left;
    case 2: return above;
    case 3: return (left + above) / 2;
    case 4: return to_left <= to_above && to_left <= to_corner ? left : to_above <= to_corner ? above : corner;
    default: return 0;
    }
}

/* The filter's number lies before the row. */
static void unfilter(uint8_t *row, const uint8_t *above, size_t bytes, size_t step) {
    for (size_t i = 0; i < bytes; i++) {
        const int left = i >= step ? row[i - step] : 0, corner = above && i >= step ? above[i - step] : 0;

        row[i] = (uint8_t)(row[i] + predict(row[-1], left, above ? above[i] : 0, corner));
    }
}

/* Of 16 bits the host rounds plain grey, and takes the high byte of anything else. */
static uint8_t channel_of(const png *p, const uint8_t *row, size_t x, unsigned channel) {
    const size_t index = x * p->samples + (p->samples >= 3 ? channel : 0);

    if (p->depth == 16) {
        return p->type == GREY ? (uint8_t)((edge_number(row + 2 * index, 2, true) + 128) / 257) : row[2 * index];
    }
    const unsigned value = edge_packed(row, index, p->depth);

    return p->type == INDEXED ? p->palette[value][channel] : (uint8_t)(value * 255 / ((1u << p->depth) - 1));
}

static size_t row_bytes(const png *p, const pass *s, size_t width) {
    return ((width + s->across - 1 - s->x) / s->across * p->samples * p->depth + 7) / 8;
}

edge_picture edge_decode_png(const edge_file *file) {
    png p = {.packed = edge_allocate(file->size, 1)};

    read_chunks(file, &p);
    if (!p.header || !(p.samples = samples_of(p.type = p.header[9], p.depth = p.header[8]))) {
        edge_unreadable(file, "its header is missing or faulty");
    }
    edge_picture picture = edge_blank_picture(file, edge_number(p.header, 4, true), edge_number(p.header + 4, 4, true));
    const size_t width = (size_t)picture.width, height = (size_t)picture.height;
    const pass *const passes = p.header[12] ? adam7 : whole;
    size_t total = 0;

    for (const pass *s = passes; s->across; s++) {
        total += s->x < width ? (height + s->down - 1 - s->y) / s->down * (1 + row_bytes(&p, s, width)) : 0;
    }
    uint8_t *const rows = edge_allocate(total, 1), *next = rows;

    if (!edge_inflate(p.packed, p.packed_size, rows, total)) {
        edge_unreadable(file, "its pixels are damaged or cut short");
    }
    for (const pass *s = passes; s->across; s++) {
        const size_t bytes = row_bytes(&p, s, width);

        for (size_t y = s->y; s->x < width && y < height; y += s->down, next += 1 + bytes) {
            if (*next > 4) {
                edge_unreadable(file, "a row has an unknown filter");
            }
            unfilter(next + 1, y == s->y ? NULL : next - bytes, bytes, (p.samples * p.depth + 7) / 8);
            for (size_t x = s->x; x < width; x += s->across) {
                for (unsigned channel = 0; channel < 3; channel++) {
                    picture.pixels[3 * (y * width + x) + channel] = channel_of(&p, next + 1, x / s->across, channel);
                }
            }
        }
    }
    free(rows);
    free(p.packed);
    edge_orient(&picture, p.exif, p.exif_size);
    return picture;
}
