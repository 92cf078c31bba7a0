/* Loops whose cycles follow from LLVM's model of the Cortex-M55. The input is a case and a count. */
#include <stdint.h>

uint32_t probe_arena[100] __attribute__((section(".bss.edge_arena.probe"), aligned(16)));

void *probe_input(int index) { return probe_arena + 2 * index; }
const void *probe_output(int index) { return probe_arena + 2; }
void probe_reset(void) {}
int edge_profile_probe(void (*passed)(int layer)) { return 0; }

#define LOOP(body) \
    __asm__ volatile("dls lr, %0\n 1: " body "\n le lr, 1b" \
                     : : "r"(probe_arena[1]), "l"(probe_arena + 4) : "q0", "q1", "q2", "q3", "lr", "memory")

int probe_run(void) {
    switch (probe_arena[0]) {
    case 1: LOOP("vldrw.32 q0, [%1]\n vadd.i32 q1, q0, q0\n vmul.i32 q2, q1, q1\n vsub.i32 q3, q0, q0"); break;
    case 2: LOOP("vldrw.32 q0, [%1]\n vldrb.8 q1, [%1]\n vadd.i32 q2, q0, q1\n vstrw.32 q2, [%1]"); break;
    case 3: LOOP("vmul.i32 q0, q1, q1\n vadd.i32 q2, q0, q0"); break;
    }
    return 0;
}
