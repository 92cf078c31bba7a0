/* The functions that the runtime gives an app, besides the C library and each model's own header. */
#ifndef EDGE_H
#define EDGE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Microseconds since start-up. It never wraps, however seldom it is called. */
uint64_t edge_micros(void);

/* CPU cycles since start-up. */
uint64_t edge_cycles(void);

/* The CPU's clock. It is lower than the target's `cpu_mhz` if the chip is not rated for that speed. */
uint32_t edge_cpu_mhz(void);

/* The stack's high-water mark in bytes, since start-up or since the last edge_stack_paint(). */
size_t edge_stack_peak(void);

/* Resets the high-water mark, and returns how many bytes of the stack are in use now. */
size_t edge_stack_paint(void);

/* The build id: sixteen hexadecimal digits of a hash of the firmware's memory contents. */
const char *edge_build_id(void);

#ifdef __cplusplus
}
#endif

#endif
