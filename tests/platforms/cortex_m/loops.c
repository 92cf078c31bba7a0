/* Loops whose cycles Arm's manual gives, and reads of flash. The input is a case and a count. */
#include <stdint.h>

extern const volatile uint8_t probe_weights[];

uint32_t probe_arena[100] __attribute__((section(".bss.edge_arena.probe"), aligned(16)));

void *probe_input(int index) { return probe_arena + 2 * index; }
const void *probe_output(int index) { return probe_arena + 2; }
void probe_reset(void) {}
int edge_profile_probe(void (*passed)(int layer)) { return 0; }

#define LOOP(body) \
    __asm__ volatile("1: " body "\n subs %0, #1\n bne 1b" : "+r"(count) : "r"(&self) : "r1", "r2", "r3", "cc", "memory")

int probe_run(void) {
    uint32_t count = probe_arena[1];
    const void *self = &self;

    switch (probe_arena[0]) {
    case 1: LOOP(""); break;
    case 2: LOOP("ldr r1, [%1]\n ldr r2, [%1]\n ldr r3, [%1]"); break; /* These overlap. */
    case 3: LOOP("ldr r1, [%1]\n ldr r2, [r1]"); break;                /* These cannot. */
    case 4: LOOP("ldm %1, {r1, r2, r3}"); break;
    case 5: LOOP("add r1, %1, #0\n ldr r2, [r1]"); break; /* The address is late. */
    case 6:
        for (uint32_t i = 0; i < count; i += 4) {
            (void)probe_weights[i];
        }
        break;
    case 7:
        __asm__ volatile("movs %0, #0\n it eq\n ldreq r1, [%1]\n cmp %1, #0\n b 1f\n 1: movs %0, #5"
                         : "=&l"(probe_arena[2]) : "l"(probe_weights) : "r1", "cc");
    }
    return 0;
}
