/* Prices the instructions that an emulator executes, on a model of an in-order core and its flash cache.
 * platforms/timing/meter.py declares the same layout, and fills in the settings and the table of instructions. */
#include <stdbool.h>
#include <stdint.h>

struct work {
    uint64_t instructions, cycles, misses;
};

enum { IS_LOAD = 1, IN_TIMER = 2, STARTS_CLOCK = 4, NEEDS_ADDRESS = 8, OVERLAPS = 16 };

struct instruction {
    uint8_t size, cycles, latency, taken, unit, flags;
    uint8_t branched;         /* The last time that it ran. */
    uint8_t writes, reads[3]; /* Registers. 0 is none. */
};

struct meter {
    uint32_t on;
    uint32_t code, code_bytes;
    uint32_t layer_times, layers; /* The firmware's array with a uint64_t for each layer. */
    uint32_t flash, flash_bytes, line_bits, sets, ways, code_in_flash;
    uint32_t predicts, fetch_bytes;
    uint32_t previous; /* The offset in the code of the last instruction that ran. */
    struct work total, at_reading, lap; /* A lap lasts from one reading of the clock by a timer to the next. */
    uint64_t ready[128];                /* The cycle in which each register's value arrives, or each unit is free. */
    uint32_t lines[4096];               /* The cache. Each set has its most recently used line first. */
    struct work by_layer[];             /* After these comes a struct instruction for each byte of the code. */
};

static inline struct instruction *meter_code(struct meter *meter) {
    return (struct instruction *)(meter->by_layer + meter->layers);
}

static inline void meter_read_flash(struct meter *meter, uint32_t address) {
    const uint32_t line = address >> meter->line_bits;
    uint32_t *set = meter->lines + (line & (meter->sets - 1)) * meter->ways, moved = line;

    for (uint32_t way = 0; way < meter->ways; way++) {
        const uint32_t held = set[way];

        set[way] = moved;
        if (held == line) {
            return;
        }
        moved = held;
    }
    meter->total.misses++;
}

static inline void meter_load(struct meter *meter, uint32_t address) {
    const uint32_t layer = (address - meter->layer_times) / sizeof(uint64_t);

    if (address - meter->flash < meter->flash_bytes) {
        meter_read_flash(meter, address);
    } else if (layer < meter->layers && meter_code(meter)[meter->previous].flags & IN_TIMER) {
        /* The firmware is adding the last lap to a layer's time, which tells whose lap it was. */
        meter->by_layer[layer].instructions += meter->lap.instructions;
        meter->by_layer[layer].cycles += meter->lap.cycles;
        meter->by_layer[layer].misses += meter->lap.misses;
        meter->lap = (struct work){0};
    }
}

/* The cycles that the previous instruction loses, now that the next is known to lie at `offset`. */
static inline uint32_t meter_branch(struct meter *meter, uint32_t offset) {
    struct instruction *code = meter_code(meter), *last = code + meter->previous;
    const bool branched = offset != meter->previous + last->size;
    const bool loses = meter->predicts ? branched != last->branched : branched;

    last->branched = branched;
    if (!loses || !last->taken) { /* The end of a zero-overhead loop is no branch. */
        return 0;
    }
    return last->taken + (meter->fetch_bytes && offset % meter->fetch_bytes + code[offset].size > meter->fetch_bytes);
}

/* Prices the instructions that start in the `bytes` from `address`. Only the last of them may branch. */
static inline void meter_execute(struct meter *meter, uint32_t address, uint32_t bytes) {
    const struct instruction *code = meter_code(meter);
    const uint32_t start = address - meter->code;
    struct work *total = &meter->total;

    if (start >= meter->code_bytes || bytes > meter->code_bytes - start) {
        return;
    }
    uint64_t now = total->cycles + meter_branch(meter, start);

    if (code[start].flags & STARTS_CLOCK && code[meter->previous].flags & IN_TIMER) {
        const struct work *before = &meter->at_reading;

        meter->lap = (struct work){total->instructions - before->instructions, total->cycles - before->cycles,
                                   total->misses - before->misses};
        meter->at_reading = *total;
    }
    for (uint32_t at = start; at < start + bytes; at += code[at].size) {
        const struct instruction *each = code + at;
        const bool early = each->flags & NEEDS_ADDRESS;

        now -= (each->flags & code[meter->previous].flags & OVERLAPS) != 0;
        for (int i = 0; i < 3; i++) {
            now = meter->ready[each->reads[i]] + early > now ? meter->ready[each->reads[i]] + early : now;
        }
        if (each->unit) {
            now = meter->ready[each->unit] > now ? meter->ready[each->unit] : now;
            meter->ready[each->unit] = now + each->cycles + 1;
        }
        meter->ready[each->writes] = each->writes ? now + each->latency : 0;
        now += each->cycles;
        if (meter->code_in_flash) {
            meter_read_flash(meter, meter->code + at + each->size - 1);
        }
        total->instructions++;
        meter->previous = at;
    }
    total->cycles = now;
}
