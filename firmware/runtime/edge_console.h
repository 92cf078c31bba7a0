/* The serial console. The C library's stdio is built on these functions. */
#ifndef EDGE_CONSOLE_H
#define EDGE_CONSOLE_H

#include <stddef.h>
#include <stdint.h>

#define EDGE_PRINTF_LIKE(at) __attribute__((format(printf, at, at + 1)))

/* Waits for the next byte. */
uint8_t edge_get(void);

void edge_put(const void *data, size_t size);

/* The next two functions support %s, %d, %u and %x (always eight digits). They save the 10 KB of printf, and they work
 * while the flash is not mapped. edge_format() truncates the text to fit, and returns its length. */
size_t edge_format(char *text, size_t size, const char *format, ...) EDGE_PRINTF_LIKE(3);

/* Prints a line that starts with "edge: ". If the app has left a line unfinished, that line is ended first. */
void edge_say(const char *format, ...) EDGE_PRINTF_LIKE(1);

#endif
