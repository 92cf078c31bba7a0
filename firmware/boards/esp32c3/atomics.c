/* The core has no atomic instructions, so the compiler calls these functions. Plain accesses are enough, because there
 * is one core and no interrupt. The versions in Zig's run-time library would call themselves for ever. */
#include <stdbool.h>
#include <stdint.h>

/* The compiler does not let its built-in names be defined directly. */
#define DEFINE(result, name, bytes, ...)                                               \
    result atomic_##name##_##bytes(__VA_ARGS__) __asm__("__atomic_" #name "_" #bytes); \
    result atomic_##name##_##bytes(__VA_ARGS__)

#define UPDATE(type, bytes, name, expression)                      \
    DEFINE(type, name, bytes, volatile type *object, type value) { \
        const type old = *object;                                  \
        *object = (type)(expression);                              \
        return old;                                                \
    }

#define OPERATIONS(type, bytes)                                                                \
    DEFINE(type, load, bytes, const volatile type *object) { return *object; }                 \
    DEFINE(void, store, bytes, volatile type *object, type value) { *object = value; }         \
    DEFINE(bool, compare_exchange, bytes, volatile type *object, type *expected, type value) { \
        const type old = *object;                                                              \
        const bool equal = old == *expected;                                                   \
        *(equal ? object : expected) = equal ? value : old;                                    \
        return equal;                                                                          \
    }                                                                                          \
    UPDATE(type, bytes, exchange, value)                                                       \
    UPDATE(type, bytes, fetch_add, old + value)                                                \
    UPDATE(type, bytes, fetch_sub, old - value)                                                \
    UPDATE(type, bytes, fetch_and, old & value)                                                \
    UPDATE(type, bytes, fetch_or, old | value)                                                 \
    UPDATE(type, bytes, fetch_xor, old ^ value)                                                \
    UPDATE(type, bytes, fetch_nand, ~(old & value))

OPERATIONS(uint8_t, 1)
OPERATIONS(uint16_t, 2)
OPERATIONS(uint32_t, 4)
