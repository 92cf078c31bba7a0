/* JPEG, by the libjpeg-turbo of Pillow's wheel: decoders differ in their rounding, and this is the host's. */
#include <stdlib.h>
#include <string.h>

#include "edge_picture.h"

/* The wheel has no jpeglib.h, so here is what we use of ABI 62, for 64-bit Linux. The library checks the size. */
#define JPEG_LIB_VERSION 62
#define JMSG_LENGTH_MAX 200
enum { JCS_RGB = 2, JCS_CMYK = 4 };

typedef struct decompressor decompressor;

typedef union {
    struct {
        void (*error_exit)(decompressor *);
        void (*emit_message)(decompressor *, int level);
        void (*output_message)(decompressor *);
        void (*format_message)(decompressor *, char *buffer);
    };
    char whole[168];
} error_manager;

struct decompressor {
    error_manager *err;
    void *mem, *progress;
    const void *client_data;
    int is_decompressor, global_state;
    void *src;
    unsigned image_width, image_height;
    int num_components, jpeg_color_space, out_color_space;
    char rest[564];
};

error_manager *jpeg_std_error(error_manager *);
void jpeg_CreateDecompress(decompressor *, int version, size_t size);
void jpeg_mem_src(decompressor *, const uint8_t *data, unsigned long size);
int jpeg_read_header(decompressor *, int require_image);
int jpeg_start_decompress(decompressor *);
unsigned jpeg_read_scanlines(decompressor *, uint8_t **rows, unsigned count);
void jpeg_destroy_decompress(decompressor *);

static void on_error(decompressor *jpeg) {
    char words[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, words);
    edge_unreadable(jpeg->client_data, words);
}

/* The library only warns of a file that is cut short, and makes the rest grey. */
static void on_message(decompressor *jpeg, int level) {
    char words[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, words);
    if (level < 0 && strcmp(words, "Premature end of JPEG file") == 0) {
        edge_unreadable(jpeg->client_data, "the file is cut short");
    }
}

/* Exif lies in an APP1 segment, before the first scan. */
static void orient(edge_picture *picture, const edge_file *file) {
    enum { APP1 = 0xE1, START_OF_SCAN = 0xDA, HEAD_BYTES = 10 };

    for (size_t at = 2, end; at + HEAD_BYTES <= file->size && file->data[at] == 0xFF; at = end) {
        const uint8_t *segment = file->data + at;

        end = at + (segment[1] == 0xFF ? 1 : 2 + edge_number(segment + 2, 2, true));
        if (segment[1] == START_OF_SCAN || end > file->size) {
            return;
        }
        if (segment[1] == APP1 && end >= at + HEAD_BYTES && memcmp(segment + 4, "Exif\0", 6) == 0) {
            edge_orient(picture, segment + HEAD_BYTES, end - at - HEAD_BYTES);
            return;
        }
    }
}

/* Inks are stored inverted, as Photoshop writes them: each says how much light is left. */
static void from_inks(const uint8_t *inks, uint8_t *rgb, size_t width) {
    for (size_t x = 0; x < width; x++) {
        for (size_t channel = 0; channel < 3; channel++) {
            rgb[3 * x + channel] = (uint8_t)((inks[4 * x + channel] * inks[4 * x + 3] + 127) / 255);
        }
    }
}

edge_picture edge_decode_jpeg(const edge_file *file) {
    error_manager errors;
    decompressor jpeg = {.err = jpeg_std_error(&errors), .client_data = file};

    errors.error_exit = on_error;
    errors.emit_message = on_message;
    jpeg_CreateDecompress(&jpeg, JPEG_LIB_VERSION, sizeof jpeg);
    jpeg_mem_src(&jpeg, file->data, file->size);
    jpeg_read_header(&jpeg, true);

    edge_picture picture = edge_blank_picture(file, jpeg.image_width, jpeg.image_height);
    uint8_t *inks = jpeg.num_components == 4 ? edge_allocate(jpeg.image_width, 4) : NULL;

    jpeg.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg);
    for (size_t y = 0; y < jpeg.image_height; y++) {
        uint8_t *row = picture.pixels + 3 * y * jpeg.image_width;

        jpeg_read_scanlines(&jpeg, inks ? &inks : &row, 1);
        if (inks) {
            from_inks(inks, row, jpeg.image_width);
        }
    }
    jpeg_destroy_decompress(&jpeg);
    free(inks);
    orient(&picture, file);
    return picture;
}
