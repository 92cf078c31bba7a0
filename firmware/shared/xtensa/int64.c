/* The 64-bit integer helpers that Debian's lx106 libgcc leaves out. */
#include <stddef.h>
#include <stdint.h>

/* libgcc does provide this function. */
uint64_t __udivmoddi4(uint64_t dividend, uint64_t divisor, uint64_t *remainder);

/* Uses four 16-bit products, because the compiler has no instruction for the high half of a 32-bit product. */
static inline uint64_t wide_product(uint32_t a, uint32_t b) {
    const uint32_t low = (a & 0xFFFF) * (b & 0xFFFF);
    const uint32_t middle = (a >> 16) * (b & 0xFFFF) + (low >> 16);
    const uint32_t other_middle = (a & 0xFFFF) * (b >> 16) + (middle & 0xFFFF);
    const uint32_t high = (a >> 16) * (b >> 16) + (middle >> 16) + (other_middle >> 16);

    return (uint64_t)high << 32 | a * b;
}

uint64_t __umulsidi3(uint32_t a, uint32_t b) {
    return wide_product(a, b);
}

uint64_t __muldi3(uint64_t a, uint64_t b) {
    const uint64_t product = wide_product((uint32_t)a, (uint32_t)b);
    const uint32_t crossed = (uint32_t)a * (uint32_t)(b >> 32) + (uint32_t)(a >> 32) * (uint32_t)b;

    return (uint64_t)((uint32_t)(product >> 32) + crossed) << 32 | (uint32_t)product;
}

uint64_t __udivdi3(uint64_t dividend, uint64_t divisor) {
    return __udivmoddi4(dividend, divisor, NULL);
}

uint64_t __umoddi3(uint64_t dividend, uint64_t divisor) {
    uint64_t remainder;

    __udivmoddi4(dividend, divisor, &remainder);
    return remainder;
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

int64_t __divdi3(int64_t dividend, int64_t divisor) {
    const uint64_t quotient = __udivmoddi4(magnitude(dividend), magnitude(divisor), NULL);

    return (int64_t)((dividend < 0) != (divisor < 0) ? -quotient : quotient);
}
