/* Runs a model on the bundle's sample, and compares the outputs with the reference's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "edge_program.h"

static bool output_agrees(const edge_model *model, int index) {
    const edge_tensor *tensor = &model->outputs[index];
    const void *values = model->output(index);
    uint8_t *expected = edge_bundled(tensor->sample, tensor->bytes);
    bool agrees = true;

    for (size_t i = 0, outliers = 0; i < tensor->elements && agrees; i++) {
        const double got = edge_element(tensor, values, i), want = edge_element(tensor, expected, i);

        agrees = got == want || (isnan(got) && isnan(want)) || fabs(got - want) <= tensor->tolerance;
        agrees = agrees || ++outliers <= tensor->outliers;
        if (!agrees) {
            printf("FAILED: element %zu of output %d is %.9g, and the reference's is %.9g", i, index, got, want);
        }
    }
    free(expected);
    return agrees;
}

static void print_top_class(const edge_model *model) {
    const long top = edge_next_class(model, -1);

    printf("; classified the sample as ");
    edge_print_class(model, top);
    if (model->true_class >= 0) {
        printf(", %s: it is ", top == model->true_class ? "correctly" : "wrongly");
        edge_print_class(model, model->true_class);
    }
}

bool edge_self_test(const edge_model *model) {
    for (int index = 0; index < model->input_count; index++) {
        const edge_tensor *tensor = &model->inputs[index];
        uint8_t *sample = edge_bundled(tensor->sample, tensor->bytes);

        memcpy(edge_input_of(model, index), sample, tensor->bytes);
        free(sample);
    }
    const int status = model->run();
    bool passed = status == 0;

    printf("%s: self-test ", model->name);
    if (!passed) {
        printf("FAILED: the model returned %d", status);
    } else if (!model->outputs[0].sample) {
        printf("passed, but checks only that the model runs: there is no reference to compare with");
    } else {
        for (int index = 0; index < model->output_count && passed; index++) {
            passed = output_agrees(model, index);
        }
        fputs(passed ? "passed" : "", stdout);
        if (model->classifier) {
            print_top_class(model);
        }
    }
    putchar('\n');
    return passed;
}
