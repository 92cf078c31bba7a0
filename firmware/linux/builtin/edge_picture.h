/* Decodes and resizes pictures to the same bytes as build_rules/model/samples/images.py gives on the host. */
#ifndef EDGE_PICTURE_H
#define EDGE_PICTURE_H

#include <stdbool.h>

#include "edge_files.h"

typedef struct {
    int width, height, channels; /* `channels` is 1 for grey, or 3 for red, green and blue. */
    uint8_t *pixels; /* The caller frees them. */
} edge_picture;

typedef enum { EDGE_FIT_STRETCH, EDGE_FIT_CROP, EDGE_FIT_LETTERBOX, EDGE_FIT_TOP_LEFT } edge_fit;

/* Decodes a BMP, PNG or JPEG to 3 channels, and applies its Exif orientation. Transparency is ignored. */
edge_picture edge_decode(const edge_file *file);

/* Takes 3 channels, and gives 1 or 3. `fill` is the grey of a letterbox's bars. */
void edge_resize(edge_picture *picture, int width, int height, int channels, edge_fit fit, uint8_t fill);

/* The decoders, which all return three channels, and the functions that they share. */
edge_picture edge_decode_bmp(const edge_file *file);
edge_picture edge_decode_png(const edge_file *file);
edge_picture edge_decode_jpeg(const edge_file *file);
edge_picture edge_blank_picture(const edge_file *file, int64_t width, int64_t height);
_Noreturn void edge_unreadable(const edge_file *file, const char *why);
/* Rotates or mirrors a picture as its Exif data says. `exif` starts with a TIFF header. */
void edge_orient(edge_picture *picture, const uint8_t *exif, size_t size);

static inline uint32_t edge_number(const uint8_t *at, int bytes, bool big_endian) {
    uint32_t value = 0;

    for (int i = 0; i < bytes; i++) {
        value = value << 8 | at[big_endian ? i : bytes - 1 - i];
    }
    return value;
}

#endif
