// Calls the malloc family in one of several ways, after `ready` and a line of input, and counts its own calls.
#include "counted.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/time.h>

#ifdef WITHOUT_REALLOCARRAY
// It came with glibc 2.26.
#define reallocarray(block, count, size) ((count) > too_much / (size) ? NULL : realloc(block, (count) * (size)))
#endif

enum { THREADS = 4, SLOTS = 64, ROUNDS = 20000 };
static volatile size_t too_much = SIZE_MAX / 2, half_of_the_bits = 1ul << 32;
static void *older[3];
static pthread_barrier_t start;

static void every_function(void) {
    void *block;
    for (long size = 1; size < 5000000; size = size * 3 + 1) {
        took(malloc(size), size);
        give(took(calloc(size, 3), size * 3), size * 3);
        took(memalign(8, size), size);  // so small an alignment makes it a tail call of malloc
        give(took(memalign(256, size), size), size);
        took(aligned_alloc(64, size * 64), size * 64);
        give(took(valloc(size), size), size);
        took(pvalloc(size), size);
        CHECK(posix_memalign(&block, size % 2 ? 8 : 4096, size) == 0);
        took(block, size);
        block = took(realloc(NULL, size), size);
        gave(size), block = took(realloc(block, size * 7), size * 7);
        gave(size * 7), block = took(reallocarray(block, size, 2), size * 2);
        gave(size * 2), CHECK(realloc(block, 0) == NULL);
        took(strdup("seven b"), 8);
    }
    give(took(malloc(0), 0), 0);

    block = took(malloc(100), 100);
    void *untouched = block;
    CHECK(!malloc(too_much) && !calloc(too_much, 4) && !memalign(64, too_much) && !realloc(block, too_much));
    CHECK(!reallocarray(block, half_of_the_bits, half_of_the_bits));
    CHECK(posix_memalign(&untouched, 3, 10) != 0 && posix_memalign(&untouched, 64, too_much) != 0);
    give(block, 100);
    free(NULL);

    free(older[0]);
    took(realloc(older[1], 5000), 5000);
    CHECK(!realloc(older[2], too_much));
    ADD(unmatched_frees, 2);
}

// Blocks pass between threads through the slots, so each is freed or resized by any thread, and addresses recur.
static void *swap_blocks(void *seed) {
    static long *slots[SLOTS];
    unsigned state = (uintptr_t)seed;
    pthread_barrier_wait(&start);
    for (int round = 0; round < ROUNDS; round++) {
        long size = 8 + rand_r(&state) % 3 * 1100, **slot = &slots[rand_r(&state) % SLOTS];
        long *block = __atomic_exchange_n(slot, NULL, __ATOMIC_ACQ_REL);
        if (block) gave(*block);
        block = took(realloc(block, size), size);
        *block = size;
        if ((block = __atomic_exchange_n(slot, block, __ATOMIC_ACQ_REL))) give(block, *block);
        give(took(malloc(24), 24), 24);
    }
    return NULL;
}

// The handler uses the thread's cache only, in a size of its own, which glibc survives.
static void allocate_in_handler(int number) {
    (void)number;
    give(took(malloc(500), 500), 500);
}

static void interrupted(void) {
    allocate_in_handler(0);
    give(took(malloc(40), 40), 40);
    signal(SIGALRM, allocate_in_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (int round = 0; round < ROUNDS * 5; round++) give(took(malloc(40), 40), 40);
    signal(SIGALRM, SIG_IGN);
}

NOINLINE static void keep_for_a_while(void **blocks) {
    for (int index = 0; index < 100; index++) blocks[index] = took(malloc(50000), 50000);
}

NOINLINE static void keep_for_good(void) {
    took(malloc(777), 777);
}

// The test stops the tracer during the second step, so the frees at its end are lost.
static void flood(void) {
    void *blocks[100];
    keep_for_a_while(blocks);
    say("kept"), await();
    for (int round = 0; round < 400000; round++) give(took(malloc(32), 32), 32);
    for (int index = 0; index < 100; index++) give(blocks[index], 50000);
    say("flooded"), await();
    keep_for_good();
}

static void *outlive_main(void *unused) {
    say("alone"), await();
    keep_for_good();
    tell_truth(), await();
    return unused;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    const char *way = arguments[1];
    pthread_t threads[THREADS];
    int threaded = !strcmp(way, "threads");
    // One arena and no mmap threshold games: threads then really do get each other's addresses.
    mallopt(M_ARENA_MAX, 1);
    pthread_barrier_init(&start, NULL, THREADS + 1);
    for (long index = 0; threaded && index < THREADS; index++) pthread_create(&threads[index], NULL, swap_blocks, (void *)index);
    for (int index = 0; index < 3; index++) older[index] = malloc(100);

    say("ready"), await();
    if (!strcmp(way, "family")) every_function();
    if (!strcmp(way, "signals")) interrupted();
    if (!strcmp(way, "flood")) flood();
    if (!strcmp(way, "headless")) pthread_create(threads, NULL, outlive_main, NULL), pthread_exit(NULL);
    if (threaded) pthread_barrier_wait(&start);
    for (int index = 0; threaded && index < THREADS; index++) pthread_join(threads[index], NULL);
    tell_truth(), await();
}
