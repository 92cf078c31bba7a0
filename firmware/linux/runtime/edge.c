/* The runtime of a Linux bundle: see edge.h. */
#include "edge.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MOST_THREADS 256
#define BUILD_ID_DIGITS 16

static uint64_t started;
static char bundle[PATH_MAX];
static char build_id[BUILD_ID_DIGITS + 1];
static int threads = EDGE_CORES;

static void stop(const char *what, const char *why) {
    fprintf(stderr, "edge: %s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

/* The program is BUNDLE/bin/NAME. The loader also uses /proc/self/exe, for $ORIGIN. */
static void find_bundle(void) {
    if (!realpath("/proc/self/exe", bundle)) {
        stop("cannot find the bundle through /proc/self/exe", strerror(errno));
    }
    for (int level = 0; level < 2; level++) {
        char *slash = strrchr(bundle, '/');

        if (slash) {
            *slash = '\0';
        }
    }
}

/* The id is a hash that covers this program, so it cannot be compiled in. It is the second key of bundle.json. */
static void read_build_id(void) {
    FILE *manifest = fopen(edge_bundle_path("bundle.json"), "r");

    if (!manifest || fscanf(manifest, " { \"schema\": %*d, \"build_id\": \"%16[0-9a-f]", build_id) != 1) {
        strcpy(build_id, "unknown");
    }
    if (manifest) {
        fclose(manifest);
    }
}

static void choose_threads(void) {
    const char *text = getenv("EDGE_THREADS");
    char *end;

    if (text && *text) {
        const long wanted = strtol(text, &end, 10);

        if (*end || wanted < 1 || wanted > MOST_THREADS) {
            stop("EDGE_THREADS", "give a number from 1 to 256");
        }
        threads = (int)wanted;
    }
}

/* Runs before the app's constructors, which may load a model. */
__attribute__((constructor(101))) static void start(void) {
    started = edge_micros();
    setvbuf(stdout, NULL, _IOLBF, 0); /* Over ssh, stdout is a pipe, which would be fully buffered. */
    find_bundle();
    read_build_id();
    choose_threads();
}

uint64_t edge_micros(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000 - started;
}

/* Each path is stored once, so calls in a loop use no more memory. */
const char *edge_bundle_path(const char *relative) {
    static struct path {
        struct path *next;
        char text[];
    } *known;
    const size_t stem = strlen(bundle) + 1;

    for (struct path *path = __atomic_load_n(&known, __ATOMIC_ACQUIRE); path; path = path->next) {
        if (strcmp(path->text + stem, relative) == 0) {
            return path->text;
        }
    }
    struct path *path = malloc(sizeof *path + stem + strlen(relative) + 1);

    if (!path) {
        stop(relative, strerror(errno));
    }
    sprintf(path->text, "%s/%s", bundle, relative);
    path->next = __atomic_load_n(&known, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&known, &path->next, path, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
    }
    return path->text;
}

int edge_threads(void) {
    return threads;
}

const char *edge_build_id(void) {
    return build_id;
}
