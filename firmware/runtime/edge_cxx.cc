// The C++ support functions that the compiler calls when there are no exceptions, no RTTI and no threads. The names are
// from the Itanium C++ ABI. The definitions are weak, so that an app can replace them.
#include <malloc.h>

#include <cstdlib>
#include <new>

extern "C" {
#include "edge_console.h"
}

#define WEAK __attribute__((weak))

namespace {

// A plain `new` may not return null, and there is no bad_alloc to throw.
void *or_abort(void *block, std::size_t size) {
    if (block == nullptr) {
        edge_say("new: no room for %u bytes; raise `heap` under [memory]", static_cast<unsigned>(size));
        std::abort();
    }
    return block;
}

std::size_t at_least_one(std::size_t size) {
    return size > 0 ? size : 1;
}

}  // namespace

const std::nothrow_t std::nothrow{};

WEAK void *operator new(std::size_t size, const std::nothrow_t &) noexcept { return std::malloc(at_least_one(size)); }
WEAK void *operator new[](std::size_t size, const std::nothrow_t &tag) noexcept { return operator new(size, tag); }
WEAK void *operator new(std::size_t size) { return or_abort(operator new(size, std::nothrow), size); }
WEAK void *operator new[](std::size_t size) { return operator new(size); }
WEAK void *operator new(std::size_t size, std::align_val_t alignment) {
    return or_abort(memalign(static_cast<std::size_t>(alignment), at_least_one(size)), size);
}
WEAK void *operator new[](std::size_t size, std::align_val_t alignment) { return operator new(size, alignment); }

WEAK void operator delete(void *block) noexcept { std::free(block); }
WEAK void operator delete[](void *block) noexcept { operator delete(block); }
WEAK void operator delete(void *block, std::size_t) noexcept { operator delete(block); }
WEAK void operator delete[](void *block, std::size_t) noexcept { operator delete(block); }
WEAK void operator delete(void *block, std::align_val_t) noexcept { std::free(block); }
WEAK void operator delete[](void *block, std::align_val_t) noexcept { std::free(block); }
WEAK void operator delete(void *block, std::size_t, std::align_val_t) noexcept { std::free(block); }
WEAK void operator delete[](void *block, std::size_t, std::align_val_t) noexcept { std::free(block); }

extern "C" WEAK void __cxa_pure_virtual() {
    edge_say("a pure virtual function was called");
    std::abort();
}
