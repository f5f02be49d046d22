// Calls every entry point of whatever allocator it runs on, and counts its own calls. As C++, new and delete too.
#include "counted.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>

#ifdef __cplusplus
#include <new>
extern "C" {
#endif
#define OPTIONAL __attribute__((weak))
OPTIONAL void *mallocx(size_t, int), *rallocx(void *, size_t, int), dallocx(void *, int), sdallocx(void *, size_t, int);
OPTIONAL size_t xallocx(void *, size_t, size_t, int);
OPTIONAL void *tc_malloc_skip_new_handler(size_t), tc_free_sized(void *, size_t);
OPTIONAL void *mi_zalloc(size_t), *mi_mallocn(size_t, size_t), *mi_malloc_aligned(size_t, size_t), mi_cfree(void *);
OPTIONAL void *mi_recalloc(void *, size_t, size_t), *mi_expand(void *, size_t), *mi_reallocf(void *, size_t);
OPTIONAL void *mi_heap_get_default(void), *mi_heap_calloc(void *, size_t, size_t), mi_free_size(void *, size_t);
OPTIONAL char *mi_strdup(const char *), *mi_strndup(const char *, size_t);
#ifdef __cplusplus
}
#endif

enum { THREADS = 3, SLOTS = 16, ROUNDS = 500 };
static volatile size_t too_much = (size_t)1 << 60;
static pthread_barrier_t barrier;

static void standard(long size) {
    void *block;
    took(malloc(size), size);
    give(took(calloc(size, 3), size * 3), size * 3);
    give(took(calloc(1, size), size), size);
    give(took(memalign(256, size), size), size);
    took(aligned_alloc(64, size * 64), size * 64);
    give(took(valloc(size), size), size);
    CHECK(posix_memalign(&block, size % 2 ? 8 : 4096, size) == 0);
    took(block, size);
    block = took(realloc(NULL, size), size);
    gave(size), block = took(realloc(block, size * 7), size * 7);
    gave(size * 7), block = took(reallocarray(block, size, 2), size * 2);
    CHECK(!malloc(too_much) && !calloc(too_much, 64) && !realloc(block, too_much));
    give(block, size * 2);
    took(strdup("seven b"), 8);
    free(NULL);
}

// Returns the name of the allocator whose own functions it found.
static const char *extensions(long size) {
    void *block;
    if (mallocx) {
        gave(size), dallocx(took(mallocx(size, 0), size), 0);
        gave(size), block = took(rallocx(took(mallocx(size, 0), size), size * 3, 0), size * 3);
        CHECK(xallocx(block, too_much, 0, 0) < too_much && xallocx(block, size * 3, 0, 0) >= (size_t)size * 3);
        gave(size * 3), took(block, size * 3);
        gave(size * 3), sdallocx(block, size * 3, 0);
        return "jemalloc";
    }
    if (tc_free_sized) {
        gave(size), tc_free_sized(took(tc_malloc_skip_new_handler(size), size), size);
        return "tcmalloc";
    }
    if (mi_zalloc) {
        gave(size), mi_free_size(took(mi_zalloc(size), size), size);
        gave(size * 2), mi_cfree(took(mi_mallocn(2, size), size * 2));
        took(mi_malloc_aligned(size, 512), size);
        block = took(mi_heap_calloc(mi_heap_get_default(), 5, size), size * 5);
        gave(size * 5), block = took(mi_recalloc(block, size, 6), size * 6);
        CHECK(!mi_expand(block, too_much));
        gave(size * 6), took(mi_expand(block, size), size);
        gave(size), CHECK(!mi_reallocf(block, too_much));
        took(mi_strdup("eleven byt"), 11), took(mi_strndup("eleven byt", 3), 4);
        return "mimalloc";
    }
    return "none";
}

#ifdef __cplusplus
static void operators(long size) {
    const auto wide = std::align_val_t{64};
    const long whole = size * 64;
    gave(size), operator delete(took(operator new(size), size));
    gave(size), operator delete[](took(operator new[](size), size));
    gave(size), operator delete(took(operator new(size), size), size);
    gave(size), operator delete[](took(operator new[](size), size), size);
    gave(size), operator delete(took(operator new(size, std::nothrow), size), std::nothrow);
    gave(size), operator delete[](took(operator new[](size, std::nothrow), size), std::nothrow);
    gave(whole), operator delete(took(operator new(whole, wide), whole), wide);
    gave(whole), operator delete[](took(operator new[](whole, wide), whole), whole, wide);
    gave(whole), operator delete(took(operator new(whole, wide, std::nothrow), whole), whole, wide);
    gave(whole), operator delete[](took(operator new[](whole, wide, std::nothrow), whole), wide, std::nothrow);
    operator delete(nullptr, size);
}

NOINLINE static void keep_from_new(void) {
    took(operator new(4321), 4321);
    took(operator new[](48 << 20), 48 << 20);
}

static void give_up(void) {
    give(took(malloc(55), 55), 55);
    std::set_new_handler(nullptr);
}

static int exceptions(void) {
    // Debian's mimalloc is built as C, and aborts where it should call the handler.
    if (mi_zalloc) return 0;
    int caught = 0;
    for (int form = 0; form < 3; form++) {
        std::set_new_handler(give_up);
        try {
            say("got %p", form == 0 ? operator new(too_much)
                : form == 1 ? operator new[](too_much) : operator new(too_much, std::align_val_t{64}));
        } catch (const std::bad_alloc &) {
            // libstdc++ takes the exception from malloc, with a header before it.
            const long size = 128 + sizeof(std::bad_alloc);
            took(&truth, size), gave(size), caught++;
        }
        // The abandoned call must not hide what comes after it.
        give(took(malloc(77), 77), 77);
    }
    return caught;
}
#else
static void operators(long size) {}
static void keep_from_new(void) {}
static int exceptions(void) { return 0; }
#endif

// Blocks pass between threads through the slots, so that addresses recur. The threads never end, since that frees.
static void *swap_blocks(void *seed) {
    static long *slots[SLOTS];
    unsigned state = (uintptr_t)seed;
    free(malloc(1));
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    for (int round = 0; round < ROUNDS; round++) {
        long size = 8 + rand_r(&state) % 3 * 1100, *block = (long *)took(malloc(size), size);
        *block = size;
        block = __atomic_exchange_n(&slots[rand_r(&state) % SLOTS], block, __ATOMIC_ACQ_REL);
        if (block) give(block, *block);
        if (round % 16 == 0) operators(size);
    }
    pthread_barrier_wait(&barrier);
    for (;;) pause();
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, THREADS + 1);
    for (long index = 0; index < THREADS; index++) pthread_create(&thread, NULL, swap_blocks, (void *)index);
    pthread_barrier_wait(&barrier);
    // The first exception makes the unwinder allocate.
    exceptions();
    memset(&truth, 0, sizeof truth);

    say("ready"), await();
    const char *found;
    for (long size = 1; size < 200000; size = size * 3 + 1) standard(size), operators(size), found = extensions(size);
    int caught = exceptions();
    keep_from_new();
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    say("extensions of %s, caught %d", found, caught);
    tell_truth(), await();
}
