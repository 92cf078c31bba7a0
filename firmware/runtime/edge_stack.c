/* Measures stack use. The free stack is painted with a pattern, and any word that loses the pattern has been used. */
#include "edge.h"

#define PAINT UINT32_C(0x57AC4E3D)

extern uint32_t edge_stack[], __stack_top[];

register uintptr_t stack_pointer __asm__("sp");

/* This function calls no other, so the memory below the stack pointer is free. */
size_t edge_stack_paint(void) {
    for (volatile uint32_t *word = edge_stack; (uintptr_t)word < stack_pointer; word++) {
        *word = PAINT;
    }
    return (uintptr_t)__stack_top - stack_pointer;
}

size_t edge_stack_peak(void) {
    const volatile uint32_t *word = edge_stack;

    while (word < __stack_top && *word == PAINT) {
        word++;
    }
    return (uintptr_t)__stack_top - (uintptr_t)word;
}
