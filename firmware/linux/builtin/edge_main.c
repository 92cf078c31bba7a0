/* The command line of the built-in program: see docs/linux.md. */
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "edge.h"
#include "edge_program.h"

#define VALUES_SHOWN 8
#define MOST_RUNS 1000000

static const char usage[] =
    "usage: edge                     check each model on its own sample\n"
    "       edge [OPTIONS] FILE...   run a model on BMP, PNG or JPEG pictures, or on .bin files of an input's bytes\n"
    "\n"
    "  --model NAME   which model, if there are several\n"
    "  --top N        how many classes to show (5)\n"
    "  --runs N       time N further runs of each sample\n"
    "  --output FILE  write the bytes of every output, end to end\n"
    "\n"
    "A model with several inputs takes one file for each, in order. EDGE_THREADS sets the number of threads.\n";

typedef struct {
    const char *model, *output;
    long top, runs;
    bool serve;
} options;

static void describe(void) {
    fputs(usage, stdout);
    for (const edge_model *model = edge_models; model < edge_models + edge_model_count; model++) {
        printf("\n%s\n", model->name);
        for (int index = 0; index < model->input_count; index++) {
            printf("  input %d: %s\n", index, model->inputs[index].title);
        }
        for (int index = 0; index < model->output_count; index++) {
            printf("  output %d: %s\n", index, model->outputs[index].title);
        }
    }
}

static long count_of(const char *option, const char *text) {
    char *end;
    const long count = strtol(text, &end, 10);

    if (*end || count < 1 || count > MOST_RUNS) {
        edge_fail("%s takes a number from 1 to %d, not \"%s\"", option, MOST_RUNS, text);
    }
    return count;
}

static options read_options(int argc, char **argv) {
    static const struct option known[] = {
        {"model", required_argument, NULL, 'm'}, {"top", required_argument, NULL, 't'},
        {"runs", required_argument, NULL, 'r'},  {"output", required_argument, NULL, 'o'},
        {"serve", no_argument, NULL, 's'},       {"help", no_argument, NULL, 'h'},
        {0},
    };
    options given = {.top = 5};

    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (letter) {
        case 'm': given.model = optarg; break;
        case 't': given.top = count_of("--top", optarg); break;
        case 'r': given.runs = count_of("--runs", optarg); break;
        case 'o': given.output = optarg; break;
        case 's': given.serve = true; break;
        case 'h': describe(); exit(EXIT_SUCCESS);
        default: edge_fail("--help lists the options");
        }
    }
    return given;
}

static const edge_model *choose_model(const char *name) {
    for (const edge_model *model = edge_models; model < edge_models + edge_model_count; model++) {
        if (name ? strcmp(name, model->name) == 0 : edge_model_count == 1) {
            return model;
        }
    }
    edge_fail("give --model one of the names that --help lists");
}

/* Runs the model, and returns the milliseconds. A run may overwrite its inputs, so they are copied in each time. */
static double timed_run(const edge_model *model, void *const *inputs) {
    model->reset();
    for (int index = 0; index < model->input_count; index++) {
        memcpy(edge_input_of(model, index), inputs[index], model->inputs[index].bytes);
    }
    const uint64_t start = edge_micros();
    const int status = model->run();

    if (status != 0) {
        edge_fail("%s: the model returned %d", model->name, status);
    }
    return (double)(edge_micros() - start) / 1000;
}

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

static void show_timing(const edge_model *model, void *const *inputs, long runs) {
    double *times = edge_allocate((size_t)runs, sizeof *times);

    for (long run = 0; run < runs; run++) {
        times[run] = timed_run(model, inputs);
    }
    qsort(times, (size_t)runs, sizeof *times, ascending);
    printf("  %ld further runs: median %.3f ms, least %.3f ms, most %.3f ms\n", runs,
           (times[runs / 2] + times[(runs - 1) / 2]) / 2, times[0], times[runs - 1]);
    free(times);
}

static void show_classes(const edge_model *model, long top) {
    for (long index = -1; top > 0 && (index = edge_next_class(model, index)) >= 0; top--) {
        printf("  %8.3f  ", edge_real(&model->outputs[0], model->output(0), (size_t)index));
        edge_print_class(model, index);
        putchar('\n');
    }
}

static void show_values(const edge_model *model, int index) {
    const edge_tensor *tensor = &model->outputs[index];

    printf("  output %d, %s:", index, tensor->title);
    for (size_t i = 0; i < tensor->elements && i < VALUES_SHOWN; i++) {
        printf(" %.6g", edge_real(tensor, model->output(index), i));
    }
    puts(tensor->elements > VALUES_SHOWN ? " ..." : "");
}

static void run_sample(const edge_model *model, char **paths, const options *given, FILE *saved) {
    void *inputs[model->input_count];

    for (int index = 0; index < model->input_count; index++) {
        edge_fill(model, index, paths[index]);
        inputs[index] = edge_allocate(model->inputs[index].bytes, 1);
        memcpy(inputs[index], edge_input_of(model, index), model->inputs[index].bytes);
    }
    printf("%s: %.3f ms\n", paths[0], timed_run(model, inputs));
    for (int index = 0; index < model->output_count; index++) {
        if (index == 0 && model->classifier) {
            show_classes(model, given->top);
        } else {
            show_values(model, index);
        }
        if (saved && (fwrite(model->output(index), model->outputs[index].bytes, 1, saved) != 1 || fflush(saved) != 0)) {
            edge_fail("%s: %s", given->output, strerror(errno));
        }
    }
    if (given->runs) {
        show_timing(model, inputs, given->runs);
    }
    for (int index = 0; index < model->input_count; index++) {
        free(inputs[index]);
    }
}

static bool is_same_file(const char *one, const char *other) {
    struct stat a, b;

    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void run_files(const options *given, char **paths, int count) {
    const edge_model *model = choose_model(given->model);

    if (count == 0 || count % model->input_count != 0) {
        edge_fail("give %s a file for each of its inputs, which --help lists", model->name);
    }
    for (int at = 0; given->output && at < count; at++) {
        if (is_same_file(given->output, paths[at])) {
            edge_fail("--output would overwrite the input %s", paths[at]);
        }
    }
    FILE *saved = given->output ? fopen(given->output, "wb") : NULL;

    if (given->output && !saved) {
        edge_fail("%s: %s", given->output, strerror(errno));
    }
    for (int at = 0; at < count; at += model->input_count) {
        run_sample(model, paths + at, given, saved);
    }
    if (saved) {
        fclose(saved);
    }
}

int main(int argc, char **argv) {
    const options given = read_options(argc, argv);
    bool passed = true;

    if (given.serve) {
        edge_serve();
    } else if (argc > 1) {
        run_files(&given, argv + optind, argc - optind);
    } else {
        printf("edge: build %s\n", edge_build_id());
        for (int index = 0; index < edge_model_count; index++) {
            passed = edge_self_test(&edge_models[index]) && passed;
        }
    }
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
