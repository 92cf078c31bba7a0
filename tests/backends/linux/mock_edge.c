/* A mock of a bundle's edge.h, for generated code that is loaded into the test's own process. */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <time.h>

#include "edge.h"

uint64_t edge_micros(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

const char *edge_bundle_path(const char *relative)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", BUNDLE, relative);
    return path;
}

int edge_threads(void)
{
    return THREADS;
}
