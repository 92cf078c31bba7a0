/* DEFLATE (RFC 1951) in a zlib wrapper (RFC 1950). A board need not have zlib, and PNG's own CRCs guard the data. */
#include <string.h>

#include "edge_picture.h"

#define LONGEST_CODE 15
#define LITERAL_CODES 288
#define DISTANCE_CODES 32
#define END_OF_BLOCK 256

typedef struct {
    const uint8_t *packed;
    size_t bits, bit;
    uint8_t *out;
    size_t wanted, made;
    bool broken;
} stream;

/* A canonical Huffman code: how many codes have each length, and the symbols in the order of their codes. */
typedef struct {
    unsigned counts[LONGEST_CODE + 1];
    uint16_t symbols[LITERAL_CODES];
} code;

static bool goes_on(const stream *s) {
    return !s->broken && s->made < s->wanted;
}

static unsigned take(stream *s, unsigned count) {
    unsigned value = 0;

    s->broken |= s->bit + count > s->bits;
    for (unsigned i = 0; i < count && !s->broken; i++, s->bit++) {
        value |= (s->packed[s->bit / 8] >> s->bit % 8 & 1u) << i;
    }
    return value;
}

static code code_of(const uint8_t *lengths, unsigned count) {
    code made = {0};
    unsigned placed = 0;

    for (unsigned length = 1; length <= LONGEST_CODE; length++) {
        for (unsigned symbol = 0; symbol < count; symbol++) {
            if (lengths[symbol] == length) {
                made.counts[length]++;
                made.symbols[placed++] = (uint16_t)symbol;
            }
        }
    }
    return made;
}

static unsigned take_symbol(stream *s, const code *c) {
    unsigned rank = 0, shorter = 0; /* The bits so far, less the first code of their length. */

    for (unsigned length = 1; length <= LONGEST_CODE; length++) {
        rank = rank << 1 | take(s, 1);
        if (rank < c->counts[length]) {
            return c->symbols[shorter + rank];
        }
        rank -= c->counts[length];
        shorter += c->counts[length];
    }
    s->broken = true;
    return 0;
}

/* The tables of section 3.2.5: each further `group` of symbols has one more extra bit. */
static unsigned take_extent(stream *s, unsigned symbol, unsigned group) {
    const unsigned extra = symbol < group ? 0 : symbol / group - 1;

    return (symbol < group ? symbol : (group + symbol % group) << extra) + take(s, extra);
}

static void coded_block(stream *s, const uint8_t *lengths, unsigned literal_count, unsigned distance_count) {
    const code literals = code_of(lengths, literal_count), distances = code_of(lengths + literal_count, distance_count);

    for (unsigned symbol; goes_on(s) && (symbol = take_symbol(s, &literals)) != END_OF_BLOCK;) {
        if (symbol < END_OF_BLOCK) {
            s->out[s->made++] = (uint8_t)symbol;
            continue;
        }
        unsigned length = symbol == 285 ? 258 : 3 + take_extent(s, symbol - 257, 4);
        const unsigned distance = 1 + take_extent(s, take_symbol(s, &distances), 2);

        s->broken |= symbol > 285 || distance > s->made;
        for (; length > 0 && goes_on(s); length--, s->made++) {
            s->out[s->made] = s->out[s->made - distance];
        }
    }
}

static void stored_block(stream *s) {
    take(s, (unsigned)(-s->bit % 8));
    unsigned length = take(s, 16);
    const unsigned complement = take(s, 16);

    s->broken |= (length ^ complement) != 0xFFFF;
    for (; length > 0 && goes_on(s); length--) {
        s->out[s->made++] = (uint8_t)take(s, 8);
    }
}

static void fixed_block(stream *s) {
    uint8_t lengths[LITERAL_CODES + DISTANCE_CODES];

    for (unsigned i = 0; i < sizeof lengths; i++) {
        lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < LITERAL_CODES ? 8 : 5;
    }
    coded_block(s, lengths, LITERAL_CODES, DISTANCE_CODES);
}

static void dynamic_block(stream *s) {
    static const uint8_t order[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t first_lengths[sizeof order] = {0}, lengths[LITERAL_CODES + DISTANCE_CODES] = {0};
    const unsigned literal_count = 257 + take(s, 5);
    const unsigned total = literal_count + 1 + take(s, 5);

    for (unsigned i = 0, count = 4 + take(s, 4); i < count; i++) {
        first_lengths[order[i]] = (uint8_t)take(s, 3);
    }
    const code of_lengths = code_of(first_lengths, sizeof order);

    for (unsigned filled = 0; filled < total && !s->broken;) {
        const unsigned symbol = take_symbol(s, &of_lengths);
        const unsigned times =
            symbol < 16 ? 1 : symbol == 16 ? 3 + take(s, 2) : symbol == 17 ? 3 + take(s, 3) : 11 + take(s, 7);

        s->broken |= filled + times > total || (symbol == 16 && filled == 0);
        if (!s->broken) {
            memset(lengths + filled, symbol < 16 ? (int)symbol : symbol == 16 ? lengths[filled - 1] : 0, times);
            filled += times;
        }
    }
    coded_block(s, lengths, literal_count, total - literal_count);
}

bool edge_inflate(const uint8_t *packed, size_t size, uint8_t *out, size_t wanted) {
    stream s = {.packed = packed, .bits = 8 * size, .out = out, .wanted = wanted};
    const unsigned method_and_dictionary = take(&s, 16) & 0x200F;

    s.broken |= method_and_dictionary != 8;
    for (bool last = false; !last && goes_on(&s);) {
        last = take(&s, 1);
        switch (take(&s, 2)) {
        case 0: stored_block(&s); break;
        case 1: fixed_block(&s); break;
        case 2: dynamic_block(&s); break;
        default: s.broken = true;
        }
    }
    return !s.broken && s.made == wanted;
}
