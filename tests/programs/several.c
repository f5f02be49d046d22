// Uses glibc, a jemalloc that is linked in under a prefix, and a mimalloc that it loads when told to.
#include "counted.h"

#include <dlfcn.h>

void *own_malloc(size_t), *own_mallocx(size_t, int), own_sdallocx(void *, size_t, int);
static void *(*mi_malloc)(size_t), (*mi_free)(void *);

NOINLINE static void from_glibc(void) {
    took(malloc(1000), 1000), free(malloc(10));
}

NOINLINE static void from_jemalloc(void) {
    took(own_malloc(2000), 2000), own_sdallocx(own_mallocx(20, 0), 20, 0);
}

NOINLINE static void from_mimalloc(void) {
    took(mi_malloc(3000), 3000), mi_free(mi_malloc(30));
    asm volatile("");
}

NOINLINE static void in_a_destroyed_heap(void *library) {
    void *(*make)(void) = dlsym(library, "mi_heap_new"), (*destroy)(void *) = dlsym(library, "mi_heap_destroy");
    void *(*take)(void *, size_t) = dlsym(library, "mi_heap_malloc"), *heap = make();
    CHECK(take(heap, 500000));
    destroy(heap);
    asm volatile("");
}

int main(void) {
    say("ready"), await();
    void *library = dlopen("libmimalloc.so.2", RTLD_NOW);
    CHECK(library);
    mi_malloc = dlsym(library, "mi_malloc"), mi_free = dlsym(library, "mi_free");
    say("loaded"), await();
    in_a_destroyed_heap(library);
    for (int round = 0; round < 100; round++) from_glibc(), from_jemalloc(), from_mimalloc();
    say("done"), await();
}
