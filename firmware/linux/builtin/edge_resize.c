/* Bilinear resizing that averages when it shrinks. It rounds where Pillow does, and so gives the same bytes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "edge_picture.h"

#define FRACTION_BITS 22

/* Returns a pixel's weight in a triangle filter around `centre`, of radius `reach`. */
static double triangle(int pixel, double centre, double reach) {
    return fmax(0, 1 - fabs((pixel - centre + 0.5) * (1 / reach)));
}

/* Resamples the columns from `start` to `end` into `count` columns. The result is transposed, so a second call
 * resamples the rows. */
static void resample_and_transpose(edge_picture *picture, float start, float end, int count) {
    const size_t channels = (size_t)picture->channels, width = (size_t)picture->width, height = (size_t)picture->height;
    const double step = (double)(end - start) / count, reach = fmax(step, 1);
    uint8_t *const made = edge_allocate((size_t)count * height, channels), *out = made;
    int32_t *weights = edge_allocate(width, sizeof *weights);

    for (int column = 0; column < count; column++) {
        const double centre = start + (column + 0.5) * step;
        const int first = (int)fmax(centre - reach + 0.5, 0), last = (int)fmin(centre + reach + 0.5, (double)width);
        double total = 0;

        for (int x = first; x < last; x++) {
            total += triangle(x, centre, reach);
        }
        for (int x = first; x < last; x++) {
            weights[x] = total > 0 ? (int32_t)(0.5 + triangle(x, centre, reach) / total * (1 << FRACTION_BITS)) : 0;
        }
        for (size_t y = 0; y < height; y++) {
            for (size_t channel = 0; channel < channels; channel++) {
                int64_t sum = 1 << (FRACTION_BITS - 1);

                for (int x = first; x < last; x++) {
                    sum += weights[x] * picture->pixels[(y * width + (size_t)x) * channels + channel];
                }
                *out++ = sum >> FRACTION_BITS > 255 ? 255 : (uint8_t)(sum >> FRACTION_BITS);
            }
        }
    }
    free(weights);
    free(picture->pixels);
    *picture = (edge_picture){(int)height, count, (int)channels, made};
}

static void transpose(edge_picture *picture) {
    resample_and_transpose(picture, 0, (float)picture->width, picture->width);
}

/* Scales the central area of `across` by `down` pixels to `width` by `height`. */
static void scale(edge_picture *picture, double across, double down, int width, int height) {
    const double left = (picture->width - across) / 2, top = (picture->height - down) / 2;
    /* The order of the two passes affects the rounding. This is Pillow 13's rule. */
    const bool rows_first = picture->height > height && picture->height - height > 2 * (picture->width - width);

    if (rows_first) {
        transpose(picture);
        resample_and_transpose(picture, (float)top, (float)(top + down), height);
        resample_and_transpose(picture, (float)left, (float)(left + across), width);
        transpose(picture);
    } else {
        resample_and_transpose(picture, (float)left, (float)(left + across), width);
        resample_and_transpose(picture, (float)top, (float)(top + down), height);
    }
}

/* Rounds halves to even, as Python does. */
static int rounded(double value) {
    return (int)nearbyint(value);
}

static void letterbox(edge_picture *picture, int width, int height) {
    const double across = picture->width, down = picture->height, wanted = (double)width / height;
    const int inner_width = across / down < wanted ? rounded(across / down * height) : width;
    const int inner_height = across / down > wanted ? rounded(down / across * width) : height;
    const size_t left = (size_t)rounded((width - inner_width) / 2.0),
        top = (size_t)rounded((height - inner_height) / 2.0);
    const size_t channels = (size_t)picture->channels, row = (size_t)inner_width * channels;
    uint8_t *framed = edge_allocate((size_t)width * (size_t)height, channels);

    if (inner_width > 0 && inner_height > 0) {
        scale(picture, across, down, inner_width, inner_height);
        for (size_t y = 0; y < (size_t)inner_height; y++) {
            memcpy(framed + ((top + y) * (size_t)width + left) * channels, picture->pixels + y * row, row);
        }
    }
    free(picture->pixels);
    *picture = (edge_picture){width, height, (int)channels, framed};
}

void edge_resize(edge_picture *picture, int width, int height, edge_fit fit) {
    const double across = picture->width, down = picture->height, wanted = (double)width / height;

    if (fit == EDGE_FIT_LETTERBOX) {
        letterbox(picture, width, height);
    } else if (fit == EDGE_FIT_STRETCH || across / down == wanted) {
        scale(picture, across, down, width, height);
    } else if (across / down > wanted) {
        scale(picture, wanted * down, down, width, height);
    } else {
        scale(picture, across, across / wanted, width, height);
    }
}
