/* Runs a model on its embedded sample, and compares the outputs with the reference's. */
#include <string.h>

#include "edge_console.h"
#include "edge_model.h"

static bool is_float(edge_type type) {
    return type == EDGE_TYPE_FLOAT16 || type == EDGE_TYPE_FLOAT32;
}

static int64_t integer_at(edge_type type, const void *values, uint32_t i) {
    switch (type) {
    case EDGE_TYPE_INT8: return ((const int8_t *)values)[i];
    case EDGE_TYPE_INT16: return ((const int16_t *)values)[i];
    case EDGE_TYPE_INT32: return ((const int32_t *)values)[i];
    case EDGE_TYPE_INT64: return ((const int64_t *)values)[i];
    default: return ((const uint8_t *)values)[i];
    }
}

static float float_at(edge_type type, const void *values, uint32_t i) {
    if (type == EDGE_TYPE_FLOAT32) {
        return ((const float *)values)[i];
    }
    /* Moved into a float's fields, a half is 2^112 times too small, unless it is an infinity or a NaN. */
    const uint32_t half = ((const uint16_t *)values)[i];
    const uint32_t special = (half & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    const union {
        uint32_t bits;
        float value;
    } moved = {(half & 0x8000) << 16 | special | (half & 0x7FFF) << 13};

    return moved.value * 0x1p112f;
}

static bool agrees(const edge_expected *expected, const void *values, uint32_t i) {
    if (is_float(expected->type)) {
        const float got = float_at(expected->type, values, i), want = float_at(expected->type, expected->values, i);

        return got == want || (got != got && want != want) || __builtin_fabsf(got - want) <= expected->tolerance;
    }
    const int64_t got = integer_at(expected->type, values, i), want = integer_at(expected->type, expected->values, i);
    const uint64_t distance = got > want ? (uint64_t)got - (uint64_t)want : (uint64_t)want - (uint64_t)got;

    return distance <= UINT32_MAX && (float)(uint32_t)distance <= expected->tolerance;
}

/* Returns the index of the largest element; the first, if several are equal. */
static uint32_t top_class(const edge_expected *output, const void *values) {
    const edge_type type = output->type;
    uint32_t top = 0;

    for (uint32_t i = 1; i < output->elements; i++) {
        if (is_float(type) ? float_at(type, values, i) > float_at(type, values, top)
                           : integer_at(type, values, i) > integer_at(type, values, top)) {
            top = i;
        }
    }
    return top;
}

#define ADD_WORDS(verdict, ...)                                                            \
    do {                                                                                   \
        const size_t used = strlen((verdict)->words);                                      \
        edge_format((verdict)->words + used, sizeof (verdict)->words - used, __VA_ARGS__); \
    } while (0)

static void name_class(const edge_model *model, uint32_t index, edge_verdict *verdict) {
    ADD_WORDS(verdict, "class %u", (unsigned)index);
    if (index < model->label_count) {
        ADD_WORDS(verdict, " \"%s\"", model->labels[index]);
    }
}

static void report_class(const edge_model *model, edge_verdict *verdict) {
    const uint32_t top = top_class(&model->expected[0], model->output(0));

    ADD_WORDS(verdict, "; classified the sample as ");
    name_class(model, top, verdict);
    if (model->true_class >= 0) {
        ADD_WORDS(verdict, ", %s: it is ", top == (uint32_t)model->true_class ? "correctly" : "wrongly");
        name_class(model, (uint32_t)model->true_class, verdict);
    }
}

typedef struct {
    int output; /* -1 if there is no such element. */
    unsigned index;
} element;

static element first_wrong(const edge_model *model) {
    for (int output = 0; output < (int)model->sizes->output_count; output++) {
        const edge_expected *expected = &model->expected[output];

        for (uint32_t i = 0, outliers = 0; i < expected->elements; i++) {
            if (!agrees(expected, model->output(output), i) && ++outliers > expected->outliers) {
                return (element){output, i};
            }
        }
    }
    return (element){-1, 0};
}

static int run_sample(const edge_model *model) {
    for (uint32_t input = 0; input < model->sizes->input_count; input++) {
        memcpy(model->input((int)input), model->sample[input], model->sizes->bytes[input]);
    }
    return model->run();
}

/* Code with vector kernels defines this. While it is set, each of them runs its plain C instead. */
extern volatile uint8_t edge_without_vectors __attribute__((weak));

/* Tells a fault in the vector kernels from any other, by a second run without them. */
static void blame_vectors(const edge_model *model, edge_verdict *verdict) {
    model->reset();
    edge_without_vectors = 1;
    const bool passes = run_sample(model) == 0 && first_wrong(model).output < 0;

    edge_without_vectors = 0;
    ADD_WORDS(verdict, passes ? "; the vector kernels are at fault, since it passes without them"
                              : "; the vector kernels are not the cause, since it fails without them too");
}

void edge_self_test(const edge_model *model, edge_verdict *verdict) {
    const int status = run_sample(model);

    ADD_WORDS(verdict, "%s: self-test ", model->name);
    if (status != 0) {
        ADD_WORDS(verdict, "FAILED: the model returned %d", status);
    } else {
        const element wrong = first_wrong(model);

        verdict->passed = wrong.output < 0;
        ADD_WORDS(verdict, verdict->passed ? "passed" : "FAILED: element %u of output %d is not the reference's",
                  wrong.index, wrong.output);
    }
    if (!verdict->passed && &edge_without_vectors) {
        blame_vectors(model, verdict);
    } else if (status == 0 && model->classifier) {
        report_class(model, verdict);
    }
    model->reset();
}
