/* A polling KPU driver. Paths in comments are in modules/k210/ of nncase 1.9.0, whose runtime uses interrupts. */
#include "edge_kpu.h"
#include "k210.h"

/* The largest layer that fits the KPU has about 10^10 multiplications, and takes well under this. */
#define TIME_LIMIT_MICROSECONDS 500000

/* The indexes of the layer words that the driver modifies (include/nncase/runtime/k210/runtime_types.h). */
enum { INTERRUPT_ENABLE = 0, POOL_TYPE_CFG = 4, LOAD_CFG = 5, CALC_TYPE_CFG = 7, DMA_PARAMETER = 11, WORDS = 12 };
#define INT_EN 1u
#define SEND_DATA_OUT 1u
#define TABLE_ADDRESS(table) ((uint64_t)UNCACHED(table) << 32)

#define LINE_BYTES 64

typedef uint64_t __attribute__((may_alias)) word;

/* Orders accesses to memory and to registers, for the compiler and for the CPU. */
static void fence(void) {
    __asm__ volatile("fence" ::: "memory");
}

/* Follows src/runtime/runtime_module.cpp. The KPU's interrupt is only polled, since the CPU has interrupts off. */
void edge_k210_start_kpu(void) {
    KPU_INTERRUPT_CLEAR = KPU_ALL_INTERRUPTS;
    KPU_INTERRUPT_MASK = KPU_ALL_INTERRUPTS & ~KPU_CALC_DONE;
    KPU_FIFO_THRESHOLD = 10 | 1 << KPU_FIFO_EMPTY_SHIFT;
    KPU_EIGHT_BIT_MODE = 1;
}

/* Data that the ROM loaded may still be only in the CPU's cache, and no instruction flushes that cache. So the tables
 * are copied to their uncached addresses, as in src/runtime/runtime_module.cpp. */
void edge_kpu_publish(const void *tables, size_t size) {
    const word *cached = tables;
    volatile word *uncached = (volatile word *)UNCACHED(tables);

    for (size_t i = 0; i < size / sizeof(word); i++) {
        uncached[i] = cached[i];
    }
}

/* Each access to the KPU's RAM is a bus transaction, so whole words are moved where both sides are aligned. */
static void copy_row(uint8_t *to, const uint8_t *from, unsigned width) {
    unsigned x = 0;

    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0) {
        for (; x + sizeof(word) <= width; x += sizeof(word)) {
            *(volatile word *)(to + x) = *(const volatile word *)(from + x);
        }
    }
    for (; x < width; x++) {
        ((volatile uint8_t *)to)[x] = ((const volatile uint8_t *)from)[x];
    }
}

/* In the KPU's RAM a row is padded to whole lines of 64 bytes. Narrow rows of two or four channels share one line. See
 * src/kernels/kpu_upload.cpp, and get_kpu_row_layout in include/nncase/runtime/k210/runtime_op_utility.h. */
static size_t row_pitch(unsigned width) {
    return (width + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

static size_t channel_offset(unsigned channel, unsigned height, unsigned width) {
    const unsigned sharing = width <= 16 ? 4 : width <= 32 ? 2 : 1;

    return channel / sharing * height * row_pitch(width) + channel % sharing * (LINE_BYTES / sharing);
}

void edge_kpu_upload(void *map, const void *dense, unsigned channels, unsigned height, unsigned width) {
    const uint8_t *from = dense;

    for (unsigned channel = 0; channel < channels; channel++) {
        uint8_t *to = (uint8_t *)map + channel_offset(channel, height, width);

        for (unsigned y = 0; y < height; y++, from += width, to += row_pitch(width)) {
            copy_row(to, from, width);
        }
    }
}

void edge_kpu_download(void *dense, const void *map, unsigned channels, unsigned height, unsigned width) {
    uint8_t *to = dense;

    for (unsigned channel = 0; channel < channels; channel++) {
        const uint8_t *from = (const uint8_t *)map + channel_offset(channel, height, width);

        for (unsigned y = 0; y < height; y++, to += width, from += row_pitch(width)) {
            copy_row(to, from, width);
        }
    }
}

/* Abandons a layer that is stuck, so that the next run can start. The reset pulse follows the SDK's sysctl_reset. */
static void reset(void) {
    SYSCTL_PERI_RESET |= AI_RESET;
    edge_k210_wait(10);
    SYSCTL_PERI_RESET &= ~AI_RESET;
    edge_k210_start_kpu();
}

/* Follows src/runtime/ops/kpu_conv2d.cpp. The result stays in the KPU's RAM, and a status bit shows completion. */
int edge_kpu_run(const edge_kpu_layer *layer) {
    fence();
    KPU_INTERRUPT_CLEAR = KPU_ALL_INTERRUPTS;
    for (int i = 0; i < WORDS; i++) {
        uint64_t value = layer->words[i];

        switch (i) {
        case INTERRUPT_ENABLE: value |= INT_EN; break;
        case POOL_TYPE_CFG: value |= TABLE_ADDRESS(layer->batch_norm); break;
        case LOAD_CFG: value |= TABLE_ADDRESS(layer->weights); break;
        case CALC_TYPE_CFG: value |= TABLE_ADDRESS(layer->activation); break;
        case DMA_PARAMETER: value &= ~(uint64_t)SEND_DATA_OUT; break;
        }
        KPU_LAYER_ARGUMENT_FIFO = value;
    }
    const uint64_t start = edge_cycles();

    while (!(KPU_INTERRUPT_STATUS & KPU_CALC_DONE)) {
        if (edge_cycles() - start > (uint64_t)TIME_LIMIT_MICROSECONDS * EDGE_CPU_MHZ) {
            reset();
            return EDGE_KPU_TIMED_OUT;
        }
    }
    fence();
    return 0;
}
