/* Checksummed frames on the console: see firmware/apps/PROTOCOL.md. */
#ifndef EDGE_FRAME_H
#define EDGE_FRAME_H

#include <stddef.h>
#include <stdint.h>

/* With its checksum, its stuffing and its two delimiters, the largest frame is 127 bytes: it fits a UART's FIFO. */
#define EDGE_FRAME_BODY_BYTES 120

typedef struct {
    size_t size;
    uint8_t body[EDGE_FRAME_BODY_BYTES + sizeof(uint32_t)]; /* The last bytes are room for the checksum. */
} edge_frame;

/* Waits for a valid frame, and discards any other bytes. */
void edge_frame_receive(edge_frame *frame);

void edge_frame_send(edge_frame *frame);

#endif
