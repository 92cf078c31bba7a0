#include "edge_console.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "edge_board.h"

#define LINE_BYTES 320
#define INBOX_BYTES 128

/* All console traffic goes through this table. An emulator finds the table by its `mark`, and may replace the two
 * functions with its own. Those move a block at a time, which is much faster than emulating the UART byte by byte. */
static volatile struct {
    char mark[16];
    size_t (*read)(void *data, size_t size);
    void (*write)(const void *data, size_t size);
} edge_console = {"edge console v1", edge_board_read, edge_board_write};

static bool within_line;

uint8_t edge_get(void) {
    /* Aligned so that it lies in one page. QEMU fills a buffer page by page, and would block at a page boundary. */
    static _Alignas(INBOX_BYTES) uint8_t inbox[INBOX_BYTES];
    static size_t taken, filled;

    if (taken == filled) {
        filled = edge_console.read(inbox, sizeof inbox);
        taken = 0;
    }
    return inbox[taken++];
}

void edge_put(const void *data, size_t size) {
    if (size > 0) {
        edge_console.write(data, size);
        within_line = ((const char *)data)[size - 1] != '\n';
    }
}

/* Writes a number's text so that it ends just before `end`, and returns its first character's address. */
static char *format_number(char *end, char conversion, unsigned value) {
    const bool negative = conversion == 'd' && (int)value < 0;
    const unsigned base = conversion == 'x' ? 16 : 10;
    int digits = conversion == 'x' ? 8 : 1;

    *--end = '\0';
    for (value = negative ? -value : value; value != 0 || digits > 0; value /= base, digits--) {
        *--end = "0123456789abcdef"[value % base];
    }
    if (negative) {
        *--end = '-';
    }
    return end;
}

static size_t format_list(char *text, size_t size, const char *format, va_list values) {
    size_t length = 0;

    for (; *format != '\0'; format++) {
        char scratch[12] = {*format};
        const char *piece = scratch;

        if (*format == '%') {
            format++;
            piece = *format == 's' ? va_arg(values, const char *)
                                   : format_number(scratch + sizeof scratch, *format, va_arg(values, unsigned));
        }
        while (*piece != '\0' && length + 1 < size) {
            text[length++] = *piece++;
        }
    }
    text[length] = '\0';
    return length;
}

size_t edge_format(char *text, size_t size, const char *format, ...) {
    va_list values;

    va_start(values, format);
    const size_t length = format_list(text, size, format, values);
    va_end(values);
    return length;
}

void edge_say(const char *format, ...) {
    static char line[LINE_BYTES]; /* Not on the stack, which may be very small. */
    size_t length = edge_format(line, sizeof line, "%sedge: ", within_line ? "\r\n" : "");
    va_list values;

    va_start(values, format);
    length += format_list(line + length, sizeof line - length - 1, format, values);
    va_end(values);
    memcpy(line + length, "\r\n", 2);
    edge_put(line, length + 2);
}

/* picolibc's standard streams (see its doc/os.md). They are unbuffered, and do not translate line endings. An SDK's C
 * library has its own streams. */
#ifdef __PICOLIBC__

static int put_char(char c, FILE *stream) {
    (void)stream;
    edge_put(&c, 1);
    return (unsigned char)c;
}

static int get_char(FILE *stream) {
    (void)stream;
    return edge_get();
}

static FILE console_stream = FDEV_SETUP_STREAM(put_char, get_char, NULL, _FDEV_SETUP_RW);
FILE *const stdin = &console_stream;
FILE *const stdout = &console_stream;
FILE *const stderr = &console_stream;
#endif
