/* Counts the RV32 instructions that Unicorn executes. Unicorn calls this before each block of straight-line code; in
 * Python the same call would make the emulator some thirty times slower. */
#include "meter.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

/* platforms/espressif/c3/core.py declares the same layout. */
struct counter {
    uint64_t instructions;
    uint64_t limit; /* Once `instructions` reaches this, the CPU stops before the next block. */
    uint32_t paused_at; /* The address of the block at which it stopped. */
    int (*stop)(void *engine);
    const uint8_t *code; /* The memory that holds the code. */
    uint32_t start, size; /* That memory's address and size. Blocks outside it are not counted. */
    struct block {
        uint16_t bytes, instructions;
    } *known; /* A cache of the blocks seen so far, with an entry for each half-word of the code. */
    struct meter *meter; /* Null while it is off. */
};

EXPORTED void count_block(void *engine, uint64_t address, uint32_t bytes, struct counter *counter) {
    const uint32_t offset = (uint32_t)address - counter->start;

    if (offset >= counter->size) {
        return;
    }
    /* A stop from another thread could fall between this call and the block, which would then count twice. */
    if (counter->instructions >= counter->limit) {
        counter->paused_at = (uint32_t)address;
        counter->stop(engine);
        return;
    }
    struct block *block = &counter->known[offset / 2];

    if (block->bytes != bytes) {
        *block = (struct block){.bytes = (uint16_t)bytes};
        /* An instruction has four bytes if its lowest two bits are set, and otherwise two. */
        for (uint32_t at = offset; at < offset + bytes && at < counter->size; block->instructions++) {
            at += (counter->code[at] & 3) == 3 ? 4 : 2;
        }
    }
    counter->instructions += block->instructions;
    if (counter->meter) {
        meter_execute(counter->meter, (uint32_t)address, bytes);
    }
}

EXPORTED void count_load(void *engine, int access, uint64_t address, int size, int64_t value, struct counter *counter) {
    meter_load(counter->meter, (uint32_t)address);
}
