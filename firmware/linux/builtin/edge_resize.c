/* Resizes a decoded picture with the code of a model's set_frame, from build_rules/model/c_interface/picture_code/. */
#include <stdlib.h>
#include <string.h>

#include "edge_picture.h"
#include "pixel_formats.h"

#include "frame_place.inc"
#include "frame_weights.inc"
#include "frame_pixels.inc"
#include "frame_resize.inc"

static inline void frame_store(void *picture, int y, int x, const uint8_t rgb[3]) {
    const edge_picture *made = picture;
    const size_t channels = (size_t)made->channels;

    memcpy(made->pixels + ((size_t)y * (size_t)made->width + (size_t)x) * channels, rgb, channels);
}

void edge_resize(edge_picture *picture, int width, int height, int channels, edge_fit fit, uint8_t fill) {
    const frame_source frame = {
        picture->pixels, {picture->width, picture->height}, {3, 3 * (size_t)picture->width}, EDGE_RGB888,
    };
    const frame_target target = {
        .size = {width, height},
        .channels = channels,
        .crop = fit == EDGE_FIT_CROP,
        .letterbox = fit == EDGE_FIT_LETTERBOX || fit == EDGE_FIT_TOP_LEFT,
        .centred = fit == EDGE_FIT_LETTERBOX,
        .fill = fill,
    };
    edge_picture made = {width, height, channels, edge_allocate((size_t)width * (size_t)height, (size_t)channels)};

    frame_resize(&frame, &target, &made);
    free(picture->pixels);
    *picture = made;
}
