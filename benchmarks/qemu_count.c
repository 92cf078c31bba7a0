/* A plugin of QEMU that prints how many instructions a program with one thread ran. See rk3399.py. */
#include <inttypes.h>
#include <stdio.h>

/* From QEMU's include/qemu/qemu-plugin.h, as in build_rules/tools/c/qemu_meter.c. */
struct block;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*call)(uint64_t id, struct block *block));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *block, void (*call)(unsigned cpu, void *data), int flags,
                                          void *data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*call)(uint64_t id, void *data), void *data);
size_t qemu_plugin_tb_n_insns(const struct block *block);
__attribute__((weak)) void qemu_plugin_scoreboard_new(void);

int qemu_plugin_version;
static uint64_t instructions;

/* QEMU 9 added scoreboards, and refuses versions below 2. */
__attribute__((constructor)) static void choose_version(void) {
    qemu_plugin_version = qemu_plugin_scoreboard_new ? 2 : 0;
}

static void executed(unsigned cpu, void *count) {
    instructions += (uintptr_t)count;
}

static void translated(uint64_t id, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void ended(uint64_t id, void *unused) {
    fprintf(stderr, "\n%" PRIu64 "\n", instructions);
}

int qemu_plugin_install(uint64_t id, const void *info, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, ended, NULL);
    return 0;
}
