/* What the firmware offers an app, beside the C library and each model's own header. */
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

/* The clock that the CPU runs at. That is less than `cpu_mhz` if the chip is not rated for it. */
uint32_t edge_cpu_mhz(void);

/* The most bytes of the stack that have been in use, since start-up or the last edge_stack_paint(). */
size_t edge_stack_peak(void);

/* Starts that measurement anew, and returns how many bytes of the stack are in use now. */
size_t edge_stack_paint(void);

/* Sixteen hexadecimal digits: a hash of all that the firmware puts in memory. */
const char *edge_build_id(void);

#ifdef __cplusplus
}
#endif

#endif
