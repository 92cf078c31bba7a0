/* Decodes PNG with libpng. Its png.h documents each call. */
#include <png.h>
#include <string.h>

#include "edge_picture.h"

typedef struct {
    const edge_file *file;
    size_t offset;
    bool has_pixels;
} reader;

static void on_error(png_structp png, png_const_charp message) {
    edge_unreadable(png_get_error_ptr(png), message);
}

static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void read_bytes(png_structp png, png_bytep out, size_t count) {
    reader *source = png_get_io_ptr(png);

    if (count > source->file->size - source->offset) {
        if (source->has_pixels && png_get_io_state(png) & PNG_IO_CHUNK_HDR) {
            png_longjmp(png, 1); /* Only the IEND chunk is missing, which Pillow accepts. */
        }
        png_error(png, "the file is cut short");
    }
    memcpy(out, source->file->data + source->offset, count);
    source->offset += count;
}

/* Accept what Pillow accepts, refuse any wrong checksum, and skip all metadata except Exif. */
static void configure(png_structp png) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_chunk_malloc_max(png, 0);
    png_set_option(png, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, NULL, 0); /* Else an unknown critical one is an error. */
}

static void read_pixels(png_structp png, png_infop info, const edge_picture *picture) {
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    /* The host rounds 16-bit grey to 8 bits. Of any other 16-bit picture it takes the high byte. */
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY) {
        png_set_scale_16(png);
    } else {
        png_set_strip_16(png);
    }
    for (int passes = png_set_interlace_handling(png); passes > 0; passes--) {
        for (size_t y = 0; y < (size_t)picture->height; y++) {
            png_read_row(png, picture->pixels + 3 * y * (size_t)picture->width, NULL);
        }
    }
}

/* The Exif chunk may follow the pixels. */
static void read_last_chunks(png_structp png, png_infop info) {
    if (setjmp(png_jmpbuf(png)) == 0) {
        png_read_end(png, info);
    }
}

edge_picture edge_decode_png(const edge_file *file) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)file, on_error, ignore_warning);
    png_infop info = png_create_info_struct(png);
    reader source = {.file = file};
    png_uint_32 exif_size;
    png_bytep exif;

    if (!info) {
        edge_fail("out of memory");
    }
    configure(png);
    png_set_read_fn(png, &source, read_bytes);
    png_read_info(png, info);

    edge_picture picture = edge_blank_picture(file, png_get_image_width(png, info), png_get_image_height(png, info));

    read_pixels(png, info, &picture);
    source.has_pixels = true;
    read_last_chunks(png, info);
    if (png_get_eXIf_1(png, info, &exif_size, &exif)) {
        edge_orient(&picture, exif, exif_size);
    }
    png_destroy_read_struct(&png, &info, NULL);
    return picture;
}
