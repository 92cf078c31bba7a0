/* Counts the RV32 or Thumb instructions that Unicorn executes. Unicorn calls this before each block of straight-line
 * code; in Python the same call would make the emulator some thirty times slower. */
#include "meter.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

/* platforms/devices/unicorn_core.py declares the same layout. */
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
    uint32_t block_end; /* The address after the last block that ran. */
    uint32_t illegal_at; /* The address of an instruction that the core lacks, if that is why it stopped. */
    int (*read_register)(void *engine, int number, void *value);
    int (*write_register)(void *engine, int number, const void *value);
};

static inline uint32_t instruction_size(const uint8_t *instruction, bool thumb) {
    return (thumb ? instruction[1] >= 0xE8 : (instruction[0] & 3) == 3) ? 4 : 2;
}

static inline void count_block(void *engine, uint64_t address, uint32_t bytes, struct counter *counter, bool thumb) {
    const uint32_t offset = (uint32_t)address - counter->start;

    if (offset >= counter->size) {
        return;
    }
    /* A stop from another thread could fall between this call and the block, which would then count twice. Unicorn
     * cannot stop inside Thumb's IT blocks, and a branch never leads into one. */
    if (counter->instructions >= counter->limit && !(thumb && address == counter->block_end)) {
        counter->paused_at = (uint32_t)address;
        counter->stop(engine);
        return;
    }
    struct block *block = &counter->known[offset / 2];

    if (block->bytes != bytes) {
        *block = (struct block){.bytes = (uint16_t)bytes};
        for (uint32_t at = offset; at < offset + bytes && at < counter->size; block->instructions++) {
            at += instruction_size(counter->code + at, thumb);
        }
    }
    counter->instructions += block->instructions;
    counter->block_end = (uint32_t)address + bytes;
    if (counter->meter) {
        meter_execute(counter->meter, (uint32_t)address, bytes);
    }
}

EXPORTED void riscv_block(void *engine, uint64_t address, uint32_t bytes, struct counter *counter) {
    count_block(engine, address, bytes, counter, false);
}

EXPORTED void thumb_block(void *engine, uint64_t address, uint32_t bytes, struct counter *counter) {
    count_block(engine, address, bytes, counter, true);
}

/* Unicorn's Cortex-M0 refuses the 32-bit instructions that Armv6-M lacks, but runs CBZ, CBNZ and IT. */
EXPORTED void armv6m_block(void *engine, uint64_t address, uint32_t bytes, struct counter *counter) {
    const uint32_t offset = (uint32_t)address - counter->start;

    if (offset < counter->size && counter->known[offset / 2].bytes != bytes) {
        for (uint32_t at = offset; at < offset + bytes; at += instruction_size(counter->code + at, true)) {
            const uint8_t *each = counter->code + at;

            if ((each[1] & 0xF5) == 0xB1 || (each[1] == 0xBF && each[0] & 0xF)) {
                counter->illegal_at = counter->start + at;
                counter->stop(engine);
                return;
            }
        }
    }
    count_block(engine, address, bytes, counter, true);
}

EXPORTED void armv6m_load(void *engine, int access, uint64_t at, int size, int64_t value, struct counter *counter) {
    meter_load(counter->meter, (uint32_t)at);
}

EXPORTED void riscv_load(void *engine, int access, uint64_t address, int size, int64_t value, struct counter *counter) {
    meter_load(counter->meter, (uint32_t)address);
}

/* For a load in an IT block, Unicorn 2.1 writes the IT state to the status register before it calls a hook, and never
 * clears it. The next block would then run under a stale condition. */
EXPORTED void thumb_load(void *engine, int access, uint64_t address, int size, int64_t value, struct counter *counter) {
    enum { UC_ARM_REG_CPSR = 3, IT_STATE = 0x0600FC00 };
    uint32_t status;

    counter->read_register(engine, UC_ARM_REG_CPSR, &status);
    if (status & IT_STATE) {
        status &= ~(uint32_t)IT_STATE;
        counter->write_register(engine, UC_ARM_REG_CPSR, &status);
    }
    meter_load(counter->meter, (uint32_t)address);
}
