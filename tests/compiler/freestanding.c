/* What GCC and Clang may call even in freestanding code, under its C names and those of Arm's run-time ABI. */
#include <stddef.h>

#define ALIAS(name, of) void name() __attribute__((alias(#of)))
#define ALIGNED_FORMS(name) ALIAS(name##4, name); ALIAS(name##8, name)

void *memcpy(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; ++i) {
        ((char *)to)[i] = ((const char *)from)[i];
    }
    return to;
}

void *memset(void *to, int value, size_t size)
{
    for (size_t i = 0; i < size; ++i) {
        ((char *)to)[i] = (char)value;
    }
    return to;
}

void __aeabi_memcpy(void *to, const void *from, size_t size) { memcpy(to, from, size); }
void __aeabi_memset(void *to, size_t size, int value) { memset(to, value, size); }
void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }
ALIGNED_FORMS(__aeabi_memcpy);
ALIGNED_FORMS(__aeabi_memset);
ALIGNED_FORMS(__aeabi_memclr);
