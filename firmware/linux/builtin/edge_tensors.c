/* Fills a model's inputs from files, and turns its outputs into numbers and classes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "edge.h"
#include "edge_program.h"

#define PIXEL_VALUES 256

/* A runtime loads its model on first use, and returns NULL for an input if that fails. */
void *edge_input_of(const edge_model *model, int index) {
    void *input = model->input(index);

    if (!input) {
        edge_fail("%s: the model did not load", model->name);
    }
    return input;
}

uint8_t *edge_bundled(const char *relative, size_t size) {
    const edge_file file = edge_read_file(edge_bundle_path(relative));

    if (file.size != size) {
        edge_fail("%s has %zu bytes, not %zu; flash the bundle again", file.path, file.size, size);
    }
    return file.data;
}

static void fill_from_picture(const edge_tensor *tensor, uint8_t *input, const edge_file *file) {
    const edge_feed *feed = &tensor->feed;
    const size_t item = tensor->bytes / tensor->elements, channels = (size_t)feed->channels;
    const size_t area = tensor->elements / channels;
    uint8_t *table = edge_bundled(feed->table, channels * PIXEL_VALUES * item);
    edge_picture picture = edge_decode(file);

    edge_resize(&picture, feed->width, feed->height, feed->channels, feed->fit, feed->fill);
    for (size_t at = 0; at < area; at++) {
        for (size_t channel = 0; channel < channels; channel++) {
            const uint8_t pixel = picture.pixels[at * channels + (feed->bgr ? 2 - channel : channel)];
            const size_t offset = feed->planar ? channel * area + at : at * channels + channel;

            memcpy(input + offset * item, table + (channel * PIXEL_VALUES + pixel) * item, item);
        }
    }
    free(picture.pixels);
    free(table);
}

void edge_fill(const edge_model *model, int index, const char *path) {
    const edge_tensor *tensor = &model->inputs[index];
    const edge_file file = edge_read_file(path);
    const char *suffix = strrchr(path, '.');

    if (suffix && strcasecmp(suffix, ".bin") == 0) {
        if (file.size != tensor->bytes) {
            edge_fail("%s has %zu bytes, and the input %s has %zu", path, file.size, tensor->title, tensor->bytes);
        }
        memcpy(edge_input_of(model, index), file.data, file.size);
    } else if (tensor->feed.channels == 0) {
        edge_fail("%s: the input %s takes a .bin file of %zu bytes, and no picture\n  %s", path, tensor->title,
                  tensor->bytes, tensor->feed.advice);
    } else {
        if (*tensor->feed.advice) {
            fprintf(stderr, "edge: warning: %s\n", tensor->feed.advice);
        }
        fill_from_picture(tensor, edge_input_of(model, index), &file);
    }
    free(file.data);
}

static double from_half(uint16_t half) {
    const int exponent = half >> 10 & 0x1F, fraction = half & 0x3FF;
    const double size = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                        : exponent == 0  ? ldexp(fraction, -24)
                                         : ldexp(0x400 + fraction, exponent - 25);

    return half & 0x8000 ? -size : size;
}

double edge_element(const edge_tensor *tensor, const void *values, size_t index) {
    switch (tensor->type) {
    case EDGE_TYPE_INT8: return ((const int8_t *)values)[index];
    case EDGE_TYPE_INT16: return ((const int16_t *)values)[index];
    case EDGE_TYPE_INT32: return ((const int32_t *)values)[index];
    case EDGE_TYPE_INT64: return (double)((const int64_t *)values)[index];
    case EDGE_TYPE_FLOAT16: return from_half(((const uint16_t *)values)[index]);
    case EDGE_TYPE_FLOAT32: return ((const float *)values)[index];
    default: return ((const uint8_t *)values)[index];
    }
}

double edge_real(const edge_tensor *tensor, const void *values, size_t index) {
    const double element = edge_element(tensor, values, index);

    return tensor->scale != 0 ? tensor->scale * (element - tensor->zero_point) : element;
}

/* A NaN ranks last. */
static bool outranks(const edge_tensor *tensor, const void *values, long one, long other) {
    const double ours = fmax(edge_element(tensor, values, (size_t)one), -INFINITY);
    const double theirs = fmax(edge_element(tensor, values, (size_t)other), -INFINITY);

    return ours > theirs || (ours == theirs && one < other);
}

long edge_next_class(const edge_model *model, long previous) {
    const edge_tensor *scores = &model->outputs[0];
    const void *values = model->output(0);
    long best = -1;

    for (long i = 0; i < (long)scores->elements; i++) {
        if ((previous < 0 || outranks(scores, values, previous, i)) &&
            (best < 0 || outranks(scores, values, i, best))) {
            best = i;
        }
    }
    return best;
}

void edge_print_class(const edge_model *model, long index) {
    printf("class %ld", index);
    if (model->labels) {
        const edge_file file = edge_read_file(edge_bundle_path(model->labels));
        const char *line = (const char *)file.data;

        for (; index > 0 && strchr(line, '\n'); index--) {
            line = strchr(line, '\n') + 1;
        }
        printf(" \"%.*s\"", (int)strcspn(line, "\n"), line);
        free(file.data);
    }
}
