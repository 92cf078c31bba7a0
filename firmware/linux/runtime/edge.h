/* Functions for an app and for the models' code, in addition to the C library and each model's header. */
#ifndef EDGE_H
#define EDGE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Microseconds since the program started. */
uint64_t edge_micros(void);

/* Returns the absolute path of a bundle's file, such as "models/kws.tflite". The string stays valid until exit. */
const char *edge_bundle_path(const char *relative);

/* How many threads a model should use: EDGE_THREADS from the environment, or else the target's `cores`. */
int edge_threads(void);

/* Sixteen hexadecimal digits: a hash of all the files of the bundle. */
const char *edge_build_id(void);

#ifdef __cplusplus
}
#endif

#endif
