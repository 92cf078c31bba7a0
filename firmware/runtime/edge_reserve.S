/* Reserves the stack and the heap as symbols with sizes, so that the memory report can name them. The link step
 * assembles this file with the target's sizes defined, so a change of size recompiles nothing else. */

    .section .edge_stack, "aw", %nobits
    .balign 16
    .global edge_stack, __stack_top
    .type edge_stack, %object
edge_stack:
    .skip (EDGE_STACK_BYTES + 15) & ~15
    .size edge_stack, . - edge_stack
__stack_top:

/* picolibc's sbrk() allocates from the memory between __heap_start and __heap_end. */
    .section .edge_heap, "aw", %nobits
    .global edge_heap, __heap_start, __heap_end
    .type edge_heap, %object
#if EDGE_HEAP_BYTES > 0
    .balign 16
#endif
edge_heap:
__heap_start:
#if EDGE_HEAP_BYTES > 0
    .skip EDGE_HEAP_BYTES
#endif
    .size edge_heap, . - edge_heap
__heap_end:
