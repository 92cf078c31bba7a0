/* Decodes JPEG with libjpeg-turbo. The calls follow "Decompression details" in its libjpeg.txt. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h> /* It needs stdio.h first. */
#include <jerror.h>

#include "edge_picture.h"

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, message);
    edge_unreadable(jpeg->client_data, message);
}

/* When a file is cut short, libjpeg only warns, and makes the rest of the picture grey. */
static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0 && jpeg->err->msg_code == JWRN_JPEG_EOF) {
        edge_unreadable(jpeg->client_data, "the file is cut short");
    }
}

/* Exif data is in an APP1 segment before the first scan. */
static jpeg_saved_marker_ptr find_exif(jpeg_saved_marker_ptr segment) {
    while (segment && (segment->data_length < sizeof "Exif\0" || memcmp(segment->data, "Exif\0", sizeof "Exif\0"))) {
        segment = segment->next;
    }
    return segment;
}

/* CMYK is stored inverted, as Photoshop writes it: 255 means no ink. */
static void cmyk_to_rgb(const uint8_t *cmyk, uint8_t *rgb, size_t width) {
    for (size_t x = 0; x < width; x++) {
        for (size_t channel = 0; channel < 3; channel++) {
            rgb[3 * x + channel] = (uint8_t)((cmyk[4 * x + channel] * cmyk[4 * x + 3] + 127) / 255);
        }
    }
}

edge_picture edge_decode_jpeg(const edge_file *file) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = (void *)file};

    errors.error_exit = on_error;
    errors.emit_message = on_message;
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, file->data, file->size);
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&jpeg, TRUE);

    const jpeg_saved_marker_ptr exif = find_exif(jpeg.marker_list);
    edge_picture picture = edge_blank_picture(file, jpeg.image_width, jpeg.image_height);
    uint8_t *cmyk = jpeg.num_components == 4 ? edge_allocate(jpeg.image_width, 4) : NULL;

    jpeg.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg);
    for (size_t y = 0; y < jpeg.image_height; y++) {
        uint8_t *row = picture.pixels + 3 * y * jpeg.image_width;

        jpeg_read_scanlines(&jpeg, cmyk ? &cmyk : &row, 1);
        if (cmyk) {
            cmyk_to_rgb(cmyk, row, jpeg.image_width);
        }
    }
    if (exif) {
        edge_orient(&picture, exif->data + sizeof "Exif\0", exif->data_length - sizeof "Exif\0");
    }
    jpeg_destroy_decompress(&jpeg);
    free(cmyk);
    return picture;
}
