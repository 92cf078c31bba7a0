/* The meter as a plugin of QEMU. Its first argument, "fd=N", is the file that holds a struct meter.
 * While the meter is off, only the firmware's timers are instrumented, so the rest runs at full speed.
 *
 * QEMU does not see the instructions that a trap handler emulates. Each further argument, "relay=ADDRESS", names a load
 * in that handler. It reads from the address of each such instruction, and then from the address that this one reads.
 * An argument may also name the firmware's jump to that handler, which the chip would not run. */
#include <stddef.h>

#include "meter.h"

/* No package installs QEMU's include/qemu/qemu-plugin.h. These calls are the same from QEMU 6 to QEMU 10. */
struct block;
struct insn;
void qemu_plugin_reset(uint64_t id, void (*then)(uint64_t id));
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t id, struct block *block));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*call)(unsigned cpu, void *data), int flags,
                                          void *data);
void qemu_plugin_register_vcpu_mem_cb(struct insn *insn, void (*call)(unsigned cpu, uint32_t info, uint64_t, void *),
                                      int flags, int accesses, void *data);
size_t qemu_plugin_tb_n_insns(const struct block *block);
struct insn *qemu_plugin_tb_get_insn(const struct block *block, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct insn *insn);
__attribute__((weak)) void qemu_plugin_scoreboard_new(void);
enum { NO_REGISTERS = 0, READS_AND_WRITES = 3 };

/* From the C library that QEMU has loaded. */
int atoi(const char *text);
long lseek(int file, long offset, int whence);
void *mmap(void *address, size_t size, int protection, int flags, int file, long offset);
enum { SEEK_END = 2, PROT_READ_WRITE = 3, MAP_SHARED = 1 };

enum { MOST_RELAYS = 16 };

int qemu_plugin_version;

/* QEMU 9 added scoreboards, and refuses versions below 2. Earlier ones refuse versions above their own. */
__attribute__((constructor)) static void choose_version(void) {
    qemu_plugin_version = qemu_plugin_scoreboard_new ? 2 : 0;
}

static struct meter *meter;
static uint64_t plugin;
static bool instrumented, resetting;
static uint32_t relays[MOST_RELAYS];

static void start(uint64_t id);

static void executed(unsigned cpu, void *span) {
    if (instrumented != meter->on && !resetting) {
        resetting = true;
        qemu_plugin_reset(plugin, start); /* This discards all translated code, before the next block runs. */
    }
    meter_execute(meter, (uint32_t)(uintptr_t)span, (uintptr_t)span >> 32);
}

static void loaded(unsigned cpu, uint32_t info, uint64_t address, void *data) {
    meter_load(meter, (uint32_t)address);
}

static void relayed(unsigned cpu, uint32_t info, uint64_t address, void *data) {
    meter_execute(meter, (uint32_t)address, 1); /* Each of the two ignores an address that is the other's. */
    meter_load(meter, (uint32_t)address);
}

static bool is_relay(uint32_t address) {
    for (const uint32_t *relay = relays; *relay; relay++) {
        if (*relay == address) {
            return true;
        }
    }
    return false;
}

static uint32_t address_of(const struct block *block, size_t index) {
    return (uint32_t)qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, index));
}

static uint8_t flags_at(uint32_t address) {
    return address - meter->code < meter->code_bytes ? meter_code(meter)[address - meter->code].flags : 0;
}

static void translated(uint64_t id, struct block *block) {
    const size_t count = qemu_plugin_tb_n_insns(block);
    const uint32_t first = address_of(block, 0), bytes = address_of(block, count - 1) + 1 - first;
    const bool in_timer = flags_at(first) & IN_TIMER;

    if (!instrumented && !in_timer) {
        return;
    }
    if (first - meter->code < meter->code_bytes && !is_relay(first)) {
        qemu_plugin_register_vcpu_tb_exec_cb(block, executed, NO_REGISTERS, (void *)((uintptr_t)bytes << 32 | first));
    }
    for (size_t i = 0; i < count; i++) {
        struct insn *each = qemu_plugin_tb_get_insn(block, i);

        if (flags_at(address_of(block, i)) & IS_LOAD && (meter->flash_bytes || in_timer)) {
            qemu_plugin_register_vcpu_mem_cb(each, loaded, NO_REGISTERS, READS_AND_WRITES, NULL);
        } else if (is_relay(address_of(block, i))) {
            qemu_plugin_register_vcpu_mem_cb(each, relayed, NO_REGISTERS, READS_AND_WRITES, NULL);
        }
    }
}

static void start(uint64_t id) {
    instrumented = meter->on;
    resetting = false;
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments) {
    const int file = atoi(arguments[0] + sizeof "fd");

    meter = mmap(NULL, (size_t)lseek(file, 0, SEEK_END), PROT_READ_WRITE, MAP_SHARED, file, 0);
    if (meter == (void *)-1 || count > MOST_RELAYS) {
        return -1;
    }
    for (int i = 1; i < count; i++) {
        relays[i - 1] = (uint32_t)atoi(arguments[i] + sizeof "relay");
    }
    start(plugin = id);
    return 0;
}
