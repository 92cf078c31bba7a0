/* Handles an illegal instruction. If it is one of the ESP32-S3's vector instructions, this carries it out, and all
 * those that follow it. A trap takes QEMU many times as long as one of them. */
#include <stdbool.h>
#include <stdint.h>

struct cpu {
    uint32_t a[16], pc, lbeg, lend, lcount, icount, cpenable;
};

struct field {
    char role;
    uint8_t step, count, bits[8];
};

struct encoding {
    uint32_t operation, word, size, bytes, stores;
    struct field fields[6]; /* They end at the first without a role. */
};

#include "table.h"
#include "vector_unit.h"

/* ESP-IDF 5.5.1: xtensa/include/xtensa/corebits.h, and soc/esp32s3/include/soc/soc.h. */
enum { ILLEGAL = 0, UNALIGNED = 9, LOAD_PROHIBITED = 28, STORE_PROHIBITED = 29, VECTOR_UNIT_OFF = 35 };
enum { VECTOR_UNIT = 1 << 3, IRAM = 0x40378000, IRAM_BYTES = 0x68000, GUARDED_BYTES = 0x1000 };

/* The code never changes, so each instruction is decoded once. */
static struct instruction decoded[IRAM_BYTES];

/* Reads from an address at a place that the meter watches: see tools/c/qemu_meter.c. */
#define RELAY(address) __asm__ volatile("relay%=: l8ui a9, %0, 0" : : "a"(address) : "a9")

static void take_operand(struct instruction *it, const struct field *field, uint32_t word, uint32_t *a) {
    int32_t value = 0;

    for (int bit = 0; bit < field->count; bit++) {
        value |= (word >> field->bits[bit] & 1) << bit;
    }
    switch (field->role) {
    case 'u': it->u = q + value; break;
    case 'z': it->z = q + value; break;
    case 'x': it->x = q + value; break;
    case 'y': it->y = q + value; break;
    case 's': it->s = a + value; break;
    case 'd': it->step = a + value; break;
    case 'i': it->immediate = (value - (value >> (field->count - 1) << field->count)) * field->step; break;
    case 'n': it->immediate = value; break;
    }
}

__attribute__((noinline)) static void decode(struct instruction *it, const uint8_t *code, uint32_t *a) {
    const uint32_t word = code[0] | code[1] << 8 | code[2] << 16 | (uint32_t)code[3] << 24;

    it->operation = SCALAR;
    for (const struct encoding *each = ENCODINGS; each < ENCODINGS + sizeof ENCODINGS / sizeof *each; each++) {
        uint32_t fixed = UINT32_MAX >> (32 - 8 * each->size);

        for (const struct field *field = each->fields; field->role; field++) {
            for (int bit = 0; bit < field->count; bit++) {
                fixed &= ~(UINT32_C(1) << field->bits[bit]);
            }
        }
        if ((word & fixed) == each->word) {
            it->operation = each->operation, it->size = each->size, it->bytes = each->bytes, it->stores = each->stores;
            it->step = &it->immediate;
            for (const struct field *field = each->fields; field->role; field++) {
                take_operand(it, field, word, a);
            }
        }
    }
}

static bool fault(uint32_t cause, uint32_t address) {
    __asm__ volatile("wsr.exccause %0; wsr.excvaddr %1" : : "a"(cause), "a"(address));
    return false;
}

/* Returns false if the firmware is to get an exception. */
bool emulate(struct cpu *cpu) {
    const uint32_t icount = cpu->icount;

    for (uint32_t count = 0, pc = cpu->pc;; cpu->pc = pc, cpu->icount = icount + ++count) {
        if (pc - IRAM >= IRAM_BYTES) {
            return fault(ILLEGAL, pc);
        }
        struct instruction *it = decoded + (pc - IRAM);

        if (it->operation <= SCALAR) {
            if (it->operation == UNSEEN) {
                decode(it, (const uint8_t *)pc, cpu->a);
            }
            if (it->operation == SCALAR) {
                return count || fault(ILLEGAL, pc);
            }
        }
        if (count) {
            RELAY(pc); /* The meter has seen the first, which trapped. */
        } else if (!(cpu->cpenable & VECTOR_UNIT)) {
            return fault(VECTOR_UNIT_OFF, pc);
        }
        uint32_t address = 0;

        if (it->bytes) {
            address = *it->s;
            /* The chip drops an address's low bits without a word. Only one instruction is meant to get any. */
            if (address & (it->bytes - 1) && it->operation != LD_128_USAR_IP) {
                return fault(UNALIGNED, address);
            }
            if (address < GUARDED_BYTES) {
                return fault(it->stores ? STORE_PROHIBITED : LOAD_PROHIBITED, address);
            }
            RELAY(address);
            *it->s = address + *it->step;
        }
        execute(it, (uint32_t *)address);
        pc += it->size;
        if (pc == cpu->lend && cpu->lcount) { /* QEMU closes a LOOP only after an instruction of its own. */
            cpu->lcount--;
            pc = cpu->lbeg;
        }
    }
}
