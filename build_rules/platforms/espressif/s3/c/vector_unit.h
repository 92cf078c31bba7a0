/* What the ESP32-S3's vector instructions do, by section 1.8 of its Technical Reference Manual. Where the model in
 * espressif/qemu (target/xtensa/translate_tie_esp32s3.c) differs, this follows the manual. That model saturates a sum
 * one short of the most negative number, and does not extend the sign in EE.LD.ACCX.IP.
 *
 * This runs inside the emulator. So it reads whole words, and the common instructions neither call nor branch. */

typedef union {
    int8_t s8[16];
    int16_t s16[8];
    int32_t s32[4];
    uint32_t words[4];
} vector;

/* An accumulator of 40 bits. `high` has the upper eight, with their sign extended. */
typedef struct {
    uint32_t low;
    int32_t high;
} wide;

/* Its operands have the roles of instructions.py. `step` is added to the address register `s` after an access. */
struct instruction {
    enum operation operation;
    uint32_t size, bytes, stores, immediate, *s, *step;
    vector *u, *z, *x, *y;
};

static vector q[8];
static wide accx, qacc[8]; /* QACC_L has the first four lanes, and QACC_H the rest. */
static uint32_t sar_byte;

#define INLINE static inline __attribute__((always_inline))
#define EACH(count) _Pragma("GCC unroll 16") for (int n = 0; n < (count); n++)
#define S8(v, n) ((int32_t)((v)->words[(n) / 4] << (24 - 8 * ((n) % 4))) >> 24)
#define S16(v, n) ((int32_t)((v)->words[(n) / 2] << (16 - 16 * ((n) % 2))) >> 16)
#define U16(v, n) ((v)->words[(n) / 2] >> 16 * ((n) % 2) & 0xFFFF)

INLINE void copy(uint32_t *to, const uint32_t *from, int words) {
    EACH(words) to[n] = from[n];
}

INLINE int64_t clamp(int64_t value, int64_t highest) {
    return value > highest ? highest : value < ~highest ? ~highest : value;
}

INLINE int32_t clamp_16(int32_t value) {
    return value == (int16_t)value ? value : INT16_MAX ^ value >> 31;
}

/* Returns the carry. */
INLINE uint32_t add_low(wide *sum, uint32_t term) {
    const uint32_t before = sum->low;

    sum->low += term;
    return ((before & term) | ((before | term) & ~sum->low)) >> 31;
}

INLINE void add_signed(wide *sum, int32_t term) {
    sum->high += (int32_t)add_low(sum, term) + (term >> 31);
    if (__builtin_expect(sum->high != (int8_t)sum->high, 0)) {
        *sum = (wide){~(sum->high >> 31), INT8_MAX ^ sum->high >> 31};
    }
}

INLINE void add_unsigned(wide *sum, uint32_t term) {
    const uint32_t high = (uint8_t)sum->high + add_low(sum, term);

    sum->high = (int8_t)high;
    if (__builtin_expect(high > UINT8_MAX, 0)) {
        *sum = (wide){UINT32_MAX, -1};
    }
}

/* In memory, the four lanes of half of QACC follow each other with no gap, in five words. */
INLINE void pack(uint32_t *words, const wide *lanes) {
    words[0] = lanes[0].low;
    words[1] = (uint8_t)lanes[0].high | lanes[1].low << 8;
    words[2] = lanes[1].low >> 24 | (uint8_t)lanes[1].high << 8 | lanes[2].low << 16;
    words[3] = lanes[2].low >> 16 | (uint8_t)lanes[2].high << 16 | lanes[3].low << 24;
    words[4] = lanes[3].low >> 8 | (uint32_t)lanes[3].high << 24;
}

INLINE void load_half(wide *lanes, int first, int count, const uint32_t *memory) {
    uint32_t words[5];

    pack(words, lanes);
    copy(words + first, memory, count);
    lanes[0] = (wide){words[0], (int8_t)words[1]};
    lanes[1] = (wide){words[1] >> 8 | words[2] << 24, (int8_t)(words[2] >> 8)};
    lanes[2] = (wide){words[2] >> 16 | words[3] << 16, (int8_t)(words[3] >> 16)};
    lanes[3] = (wide){words[3] >> 24 | words[4] << 8, (int8_t)(words[4] >> 24)};
}

INLINE void store_half(const wide *lanes, int first, int count, uint32_t *memory) {
    uint32_t words[5];

    pack(words, lanes);
    copy(memory, words + first, count);
}

/* Shifts a lane in place, and returns it saturated to 16 bits. */
INLINE int32_t shift_lane(wide *lane, uint32_t shift) {
    const int64_t value = (int64_t)((uint64_t)lane->high << 32 | lane->low) >> shift;

    *lane = (wide){value, value >> 32};
    return lane->high == (int32_t)lane->low >> 31 ? clamp_16(lane->low) : INT16_MAX ^ lane->high >> 31;
}

/* Two vectors in a row, x first, and then zeros. */
typedef union {
    int8_t s8[48];
    int16_t s16[16];
    int32_t s32[8];
    uint32_t words[12];
} pair;

INLINE void join(pair *both, const vector *x, const vector *y) {
    EACH(4) both->words[n] = x->words[n], both->words[4 + n] = y->words[n], both->words[8 + n] = 0;
}

INLINE void take_bytes(vector *to, const pair *from, uint32_t first) {
    const uint32_t *words = from->words + first / 4;

    EACH(4) to->words[n] = words[n] >> 8 * (first % 4) | words[n + 1] << 1 << (31 - 8 * (first % 4));
}

#define ZIP(type, lanes)                                                                                  \
    join(&both, x, y);                                                                                    \
    EACH(lanes) x->type[n] = both.type[n % 2 * lanes + n / 2], y->type[n] = both.type[n % 2 * lanes + (lanes + n) / 2]
#define UNZIP(type, lanes) \
    join(&both, x, y);     \
    EACH(lanes) x->type[n] = both.type[2 * n], y->type[n] = both.type[2 * n + 1]

INLINE void execute(const struct instruction *it, uint32_t *memory) {
    vector *x = it->x, *y = it->y, *z = it->z;
    int32_t sum = 0;
    pair both;

    if (it->operation == VMULAS_S8_ACCX_LD_IP) { /* The commonest by far. */
        EACH(16) sum += S8(x, n) * S8(y, n);
        add_signed(&accx, sum);
        copy(it->u->words, memory, 4);
        return;
    }
    switch (it->operation) {
    case VMULAS_S16_QACC_LD_IP:
    case VMULAS_S16_QACC: EACH(8) add_signed(qacc + n, S16(x, n) * S16(y, n)); break;
    case VMULAS_U16_QACC_LD_IP: EACH(8) add_unsigned(qacc + n, U16(x, n) * U16(y, n)); break;

    case VLD_128_IP: break;
    case LD_128_USAR_IP:
        sar_byte = (uint32_t)memory % 16;
        memory = (uint32_t *)((uint32_t)memory - sar_byte);
        break;
    case VLD_L_64_IP: copy(it->u->words, memory, 2); return;
    case VST_128_IP: copy(memory, x->words, 4); break;
    case VST_L_64_IP: copy(memory, x->words, 2); break;

    case LD_ACCX_IP: accx = (wide){memory[0], (int8_t)memory[1]}; break;
    case ST_ACCX_IP: memory[0] = accx.low, memory[1] = (uint8_t)accx.high; break;
    case ZERO_QACC: EACH(8) qacc[n] = (wide){0, 0}; break;
    case MOV_S16_QACC: EACH(8) qacc[n] = (wide){S16(x, n), S16(x, n) >> 31}; break;
    case LDQA_U16_128_IP: EACH(8) qacc[n] = (wide){U16((vector *)memory, n), 0}; break;
    case LD_QACC_L_L_128_IP: load_half(qacc, 0, 4, memory); break;
    case LD_QACC_L_H_32_IP: load_half(qacc, 4, 1, memory); break;
    case LD_QACC_H_L_128_IP: load_half(qacc + 4, 0, 4, memory); break;
    case LD_QACC_H_H_32_IP: load_half(qacc + 4, 4, 1, memory); break;
    case ST_QACC_L_L_128_IP: store_half(qacc, 0, 4, memory); break;
    case ST_QACC_L_H_32_IP: store_half(qacc, 4, 1, memory); break;
    case ST_QACC_H_L_128_IP: store_half(qacc + 4, 0, 4, memory); break;
    case ST_QACC_H_H_32_IP: store_half(qacc + 4, 4, 1, memory); break;
    case SRCMB_S16_QACC: EACH(8) z->s16[n] = shift_lane(qacc + n, *it->s % 64); break;

    case SRC_Q: join(&both, x, y), take_bytes(z, &both, sar_byte); break;
    case SRCI_2Q:
        join(&both, x, y);
        take_bytes(x, &both, it->immediate + 1), take_bytes(y, &both, it->immediate + 17);
        break;
    case VZIP_8: ZIP(s8, 16); break;
    case VZIP_16: ZIP(s16, 8); break;
    case VUNZIP_8: UNZIP(s8, 16); break;
    case VUNZIP_16: UNZIP(s16, 8); break;
    case VUNZIP_32: UNZIP(s32, 4); break;

    case ZERO_Q: EACH(4) z->words[n] = 0; break;
    case ANDQ: EACH(4) z->words[n] = x->words[n] & y->words[n]; break;
    case VADDS_S16: EACH(8) z->s16[n] = clamp_16(x->s16[n] + y->s16[n]); break;
    case VADDS_S32: EACH(4) z->s32[n] = clamp((int64_t)x->s32[n] + y->s32[n], INT32_MAX); break;
    case VMAX_S8: EACH(16) z->s8[n] = x->s8[n] > y->s8[n] ? x->s8[n] : y->s8[n]; break;
    case VMIN_S8: EACH(16) z->s8[n] = x->s8[n] < y->s8[n] ? x->s8[n] : y->s8[n]; break;
    case VCMP_LT_S8: EACH(16) z->s8[n] = (x->s8[n] - y->s8[n]) >> 31; break;
    case VCMP_LT_S16: EACH(8) z->s16[n] = (x->s16[n] - y->s16[n]) >> 31; break;
    case UNSEEN:
    case SCALAR:
    case VMULAS_S8_ACCX_LD_IP: __builtin_unreachable();
    }
    if (it->u) {
        copy(it->u->words, memory, 4);
    }
}
