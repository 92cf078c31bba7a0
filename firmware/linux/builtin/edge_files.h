/* Files and memory for the built-in program. Any failure prints a message and exits. */
#ifndef EDGE_FILES_H
#define EDGE_FILES_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *path;
    uint8_t *data; /* A zero follows the last byte. The caller frees it. */
    size_t size;
} edge_file;

__attribute__((format(printf, 1, 2))) _Noreturn void edge_fail(const char *format, ...);

/* Returns zeroed memory. */
void *edge_allocate(size_t count, size_t size);

edge_file edge_read_file(const char *path);

#endif
