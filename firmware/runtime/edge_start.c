/* Start-up, from the board's reset code to main(), and the three ways to end: exit, a fault and abort. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "edge_board.h"
#include "edge_console.h"

extern char __bss_start[], __bss_end[], __arenas_start[], __arenas_end[];
/* Only a board with a second region for arenas defines these. */
extern char __second_arenas_start[] __attribute__((weak)), __second_arenas_end[] __attribute__((weak));
extern void (*__init_array_start[])(void), (*__init_array_end[])(void);

int main(int argc, char **argv);

/* After linking, the build replaces the dots with the build id. */
char edge_build_id_text[17] = "................";

const char *edge_build_id(void) {
    return edge_build_id_text;
}

uint64_t edge_micros(void) {
    return edge_cycles() / edge_cpu_mhz();
}

void edge_start(void) {
    static char *no_arguments[] = {NULL};

    memset(__bss_start, 0, (size_t)(__bss_end - __bss_start));
    edge_board_init();
    /* Clearing large arenas takes time, so it is done after the watchdogs are off. */
    memset(__arenas_start, 0, (size_t)(__arenas_end - __arenas_start));
    if (__second_arenas_start) {
        memset(__second_arenas_start, 0, (size_t)(__second_arenas_end - __second_arenas_start));
    }
    edge_stack_paint();
    edge_say("build %s, CPU at %u MHz", edge_build_id(), (unsigned)edge_cpu_mhz());
    for (void (**construct)(void) = __init_array_start; construct < __init_array_end; construct++) {
        (*construct)();
    }
    exit(main(0, no_arguments));
}

void _exit(int status) {
    edge_say("exit %d", status);
    edge_board_halt();
}

void edge_fault(const char *cause, uint32_t code, uintptr_t pc, uintptr_t address, uintptr_t caller) {
    edge_say("fault: %s (cause %u) at pc 0x%x, address 0x%x, caller 0x%x", cause, (unsigned)code, (unsigned)pc,
             (unsigned)address, (unsigned)caller);
    edge_board_halt();
}

/* Replaces the C library's abort(), which raises a signal. */
void abort(void) {
    edge_say("fault: abort() called at pc 0x%x", (unsigned)(uintptr_t)__builtin_return_address(0) - 1);
    edge_board_halt();
}
