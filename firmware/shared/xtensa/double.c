/* The double-precision helpers that Debian's lx106 libgcc omits: IEEE 754, rounding to nearest even, with subnormals.
 * The ABI passes floats and doubles in integer registers, so they are declared here as integers of the same size. */
#include <stdbool.h>
#include <stdint.h>

#define SIGN (UINT64_C(1) << 63)
#define INFINITE (UINT64_C(0x7FF) << 52)
#define NOT_A_NUMBER (UINT64_C(0xFFF) << 51)

typedef struct {
    int fraction_bits;
    int exponent_bits;
} format;

static const format SINGLE = {23, 8};
static const format DOUBLE = {52, 11};

/* A finite number: significand * 2^exponent. The lowest bit is sticky: it is set if any nonzero bit was dropped. */
typedef struct {
    bool negative;
    int exponent;
    uint64_t significand;
} number;

static bool is_nan(uint64_t x) { return (x & ~SIGN) > INFINITE; }
static bool is_infinite(uint64_t x) { return (x & ~SIGN) == INFINITE; }
static bool is_zero(uint64_t x) { return (x & ~SIGN) == 0; }

/* The exponent of the smallest subnormal number. */
static int least_exponent(format f) {
    return 2 - (1 << (f.exponent_bits - 1)) - f.fraction_bits;
}

static uint64_t shift_right_sticky(uint64_t value, int count) {
    return count >= 64 ? value != 0 : value >> count | ((value & ((UINT64_C(1) << count) - 1)) != 0);
}

/* Moves the leading one up to bit `top`. */
static number normalise(number n, int top) {
    if (n.significand != 0) {
        const int shift = __builtin_clzll(n.significand) - (63 - top);

        n.significand <<= shift;
        n.exponent -= shift;
    }
    return n;
}

static number unpack(uint64_t bits, format f) {
    const uint64_t hidden = UINT64_C(1) << f.fraction_bits;
    const int field = (int)(bits >> f.fraction_bits) & ((1 << f.exponent_bits) - 1);

    return (number){
        .negative = bits >> (f.fraction_bits + f.exponent_bits) != 0,
        .exponent = least_exponent(f) + (field != 0 ? field - 1 : 0),
        .significand = (bits & (hidden - 1)) | (field != 0 ? hidden : 0),
    };
}

static uint64_t pack(number n, format f) {
    const uint64_t sign = (uint64_t)n.negative << (f.fraction_bits + f.exponent_bits);
    const int infinite_field = (1 << f.exponent_bits) - 1;

    if (n.significand == 0) {
        return sign;
    }
    n = normalise(n, 63);
    int dropped = 63 - f.fraction_bits;
    if (n.exponent + dropped < least_exponent(f)) {
        dropped = least_exponent(f) - n.exponent;
    }
    /* The exponent field minus one. The hidden bit adds the one back, and a carry from rounding adds another. */
    const int field = n.exponent + dropped - least_exponent(f);
    if (field + 1 >= infinite_field) {
        return sign | (uint64_t)infinite_field << f.fraction_bits;
    }
    const uint64_t quarters = shift_right_sticky(n.significand, dropped - 2);
    const uint64_t rounded = (quarters + 1 + (quarters >> 2 & 1)) >> 2;

    return sign | (((uint64_t)field << f.fraction_bits) + rounded);
}

uint64_t __adddf3(uint64_t x, uint64_t y) {
    const bool x_is_larger = (x & ~SIGN) >= (y & ~SIGN);
    const uint64_t larger = x_is_larger ? x : y, smaller = x_is_larger ? y : x;

    if (is_nan(larger) || (is_infinite(smaller) && x != y)) {
        return NOT_A_NUMBER;
    }
    if (is_infinite(larger)) {
        return larger;
    }
    if ((x ^ y) == SIGN) {
        return 0;
    }
    /* Ten guard bits below the significands keep the sticky bit below the rounding bit, even after a borrow. */
    number sum = unpack(larger, DOUBLE);
    const number other = unpack(smaller, DOUBLE);
    const uint64_t aligned = shift_right_sticky(other.significand << 10, sum.exponent - other.exponent);

    sum.significand = (sum.significand << 10) + (sum.negative == other.negative ? aligned : -aligned);
    sum.exponent -= 10;
    return pack(sum, DOUBLE);
}

uint64_t __subdf3(uint64_t x, uint64_t y) {
    return __adddf3(x, y ^ SIGN);
}

uint64_t __muldf3(uint64_t x, uint64_t y) {
    if (is_nan(x) || is_nan(y)) {
        return NOT_A_NUMBER;
    }
    if (is_infinite(x) || is_infinite(y)) {
        return is_zero(x) || is_zero(y) ? NOT_A_NUMBER : ((x ^ y) & SIGN) | INFINITE;
    }
    const number a = normalise(unpack(x, DOUBLE), 63), b = normalise(unpack(y, DOUBLE), 63);
    const uint32_t a_high = (uint32_t)(a.significand >> 32), a_low = (uint32_t)a.significand;
    const uint32_t b_high = (uint32_t)(b.significand >> 32), b_low = (uint32_t)b.significand;
    const uint64_t low = (uint64_t)a_low * b_low;
    const uint64_t middle = (uint64_t)a_high * b_low + (low >> 32);
    const uint64_t other_middle = (uint64_t)a_low * b_high + (uint32_t)middle;
    const uint64_t high = (uint64_t)a_high * b_high + (middle >> 32) + (other_middle >> 32);
    const bool inexact = (uint32_t)(low | other_middle) != 0;

    return pack((number){a.negative != b.negative, a.exponent + b.exponent + 64, high | inexact}, DOUBLE);
}

uint64_t __divdf3(uint64_t x, uint64_t y) {
    const uint64_t sign = (x ^ y) & SIGN;

    if (is_nan(x) || is_nan(y) || (is_infinite(x) && is_infinite(y)) || (is_zero(x) && is_zero(y))) {
        return NOT_A_NUMBER;
    }
    if (is_infinite(x) || is_zero(y)) {
        return sign | INFINITE;
    }
    if (is_infinite(y)) {
        return sign;
    }
    const number a = normalise(unpack(x, DOUBLE), 52), b = normalise(unpack(y, DOUBLE), 52);
    uint64_t quotient = 0, remainder = a.significand;
    const int bits = 56; /* A leading bit that may be zero, 53 significant bits, a rounding bit and a sticky bit. */

    for (int i = 0; i < bits; i++, remainder <<= 1) {
        quotient <<= 1;
        if (remainder >= b.significand) {
            remainder -= b.significand;
            quotient |= 1;
        }
    }
    return pack((number){sign != 0, a.exponent - b.exponent - (bits - 1), quotient | (remainder != 0)}, DOUBLE);
}

uint64_t __extendsfdf2(uint32_t x) {
    if ((x & 0x7F800000) == 0x7F800000) {
        return (uint64_t)(x >> 31) << 63 | ((x & 0x7FFFFF) != 0 ? NOT_A_NUMBER : INFINITE);
    }
    return pack(unpack(x, SINGLE), DOUBLE);
}

uint32_t __truncdfsf2(uint64_t x) {
    /* An infinity unpacks as a number too large for a float, and so packs as an infinity. */
    return is_nan(x) ? (uint32_t)(x >> 63) << 31 | 0x7FC00000 : (uint32_t)pack(unpack(x, DOUBLE), SINGLE);
}

uint64_t __floatunsidf(uint32_t x) {
    return pack((number){false, 0, x}, DOUBLE);
}

uint64_t __floatsidf(int32_t x) {
    return pack((number){x < 0, 0, x < 0 ? -(uint32_t)x : (uint32_t)x}, DOUBLE);
}

/* Returns the integer part of the magnitude, capped at `limit`. C leaves an out-of-range conversion undefined. */
static uint32_t whole_part(uint64_t x, uint32_t limit) {
    const number n = unpack(x, DOUBLE);
    const uint64_t whole = n.exponent >= 0 ? limit : n.exponent <= -64 ? 0 : n.significand >> -n.exponent;

    return whole < limit ? (uint32_t)whole : limit;
}

uint32_t __fixunsdfsi(uint64_t x) {
    return (x & SIGN) != 0 ? 0 : whole_part(x, UINT32_MAX);
}

int32_t __fixdfsi(uint64_t x) {
    return (int32_t)((x & SIGN) != 0 ? -whole_part(x, UINT32_C(1) << 31) : whole_part(x, INT32_MAX));
}
