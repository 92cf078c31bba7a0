// An app that does what the first letter typed to it asks: the right thing, or one of the wrong ones.
#include <errno.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "edge.h"
#include "m.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

static struct Greeter {
    const char *word;
    Greeter() : word(edge_cpu_mhz() > 0 ? "constructed" : "") {}
} greeter;

static void use_the_library() {
    const int errno_at_start = errno;
    int *numbers = new int[1000]();
    const uint64_t before = edge_micros();

    std::strtol("99999999999999999999999", nullptr, 10);
    std::printf("%s %.3f %d\n", greeter.word, 2.5 / (numbers[999] + 4), errno_at_start == 0 && errno == ERANGE);
    std::printf("heap %d, time %d\n", std::malloc(64 << 10) == nullptr, edge_micros() > before);
}

__attribute__((noinline)) static int recurse(volatile int *depth) {
    volatile int own = *depth + 1;

    return own < 0 ? 0 : recurse(&own) + own;
}

// Sends the KPU a 1x1 convolution of one channel of 4x4, with all its tables at one address.
static void send_layer(uint64_t tables) {
    const uint64_t words[] = {
        1, 4ull << 32, 0, 0x00000C0300000C03, 0x400 | tables << 32, 1 | tables << 32, 0, 0xC0010004 | tables << 32,
        0x410004, 0, 0, 0,
    };
    for (uint64_t word : words) {
        *(volatile uint64_t *)0x40800000 = word;
    }
}

alignas(256) static uint8_t table[512];

int main() {
    static int *volatile nowhere = (int *)0x24;
    volatile int depth = 0;
    const uint64_t cached = (uintptr_t)table, uncached = cached - 0x40000000;

    switch (std::getchar()) {
    case 'l': use_the_library(); return 3;
    case 'n': *nowhere = 1; break;
    case 'i': __asm__ volatile(".word 0"); break;
    case 's': return recurse(&depth);
    case 'r': return m_run();
    case 'o': REGISTER(0x5044002C) &= ~4u; return m_run();
    case 'p': REGISTER(0x5044000C) &= ~(1u << 21); return m_run();
    case 'P': REGISTER(0x50440008) &= ~(1u << 21); break;
    case 'x': REGISTER(0x502B0014) = 120; break;
    case 'k': std::memset((void *)uncached, 0, sizeof table); send_layer(uncached); break;
    case 'c': send_layer(cached); break;
    case 'a': send_layer(uncached + 8); break;
    case 'u': send_layer(uncached); break;
    case 't': std::printf("%d", m_run()); std::printf(" then %d\n", m_run()); break;
    }
    return 0;
}
