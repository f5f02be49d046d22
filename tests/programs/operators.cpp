// Counts its own uses of new and delete. Started under the tracer, it allocates before main too.
#include "counted.h"

#include <new>
#include <vector>

namespace store {
struct alignas(128) Aligned { char bytes[256]; };

template <typename T> NOINLINE T *make() {
    return static_cast<T *>(took(new T, sizeof(T)));
}
}

static inline __attribute__((always_inline)) void *inlined_helper() {
    return took(new char[4321], 4321);  // inlined
}

NOINLINE void *calls_the_helper() {
    void *block = inlined_helper();  // caller
    asm volatile("" ::: "memory");
    return block;
}

int main() {
    say("ready"), await();
    for (int round = 0; round < 50; round++) {
        store::make<long>();
        auto *aligned = store::make<store::Aligned>();
        gave(sizeof *aligned), delete aligned;
        gave(300), delete[] static_cast<char *>(took(new (std::nothrow) char[300], 300));
    }
    calls_the_helper();
    tell_truth(), await();
    try {
        volatile size_t too_much = size_t{1} << 60;
        say("got %p", new char[too_much]);
    } catch (const std::bad_alloc &) {
        say("caught");
    }
}
