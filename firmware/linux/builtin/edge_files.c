#include "edge_files.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void edge_fail(const char *format, ...) {
    va_list values;

    va_start(values, format);
    fputs("edge: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    exit(EXIT_FAILURE);
}

void *edge_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);

    if (!memory) {
        edge_fail("out of memory");
    }
    return memory;
}

/* Reads to the end without asking for the size, because a pipe has none. */
edge_file edge_read_file(const char *path) {
    edge_file file = {.path = path};
    FILE *stream = fopen(path, "rb");

    for (size_t capacity = 1 << 16; stream && !feof(stream) && !ferror(stream); capacity *= 2) {
        if (!(file.data = realloc(file.data, capacity + 1))) {
            edge_fail("%s: out of memory", path);
        }
        file.size += fread(file.data + file.size, 1, capacity - file.size, stream);
    }
    if (!stream || ferror(stream)) {
        edge_fail("%s: %s", path, strerror(errno));
    }
    fclose(stream);
    file.data[file.size] = 0;
    return file;
}
