// Keeps threads allocating, filling and checking blocks until a line of input, and then says how it went.
#include "counted.h"

#include <pthread.h>

enum { THREADS = 2, SLOTS = 64 };
static volatile int stopping;
static long damaged;

static void *work(void *seed) {
    struct { unsigned char *bytes; size_t size; } slots[SLOTS] = {0};
    unsigned state = (size_t)seed;
    for (long round = 0; !stopping; round++) {
        int index = rand_r(&state) % SLOTS;
        size_t size = 1 + rand_r(&state) % (round % 512 ? 300 : 300000), kept = slots[index].size;
        unsigned char *bytes = slots[index].bytes;
        switch (round % 4) {
        case 0: bytes = realloc(bytes, size), kept = kept < size ? kept : size; break;
        case 1: free(bytes), bytes = malloc(size), kept = 0; break;
        case 2: free(bytes), CHECK(!posix_memalign((void **)&bytes, 64, size)), kept = 0; break;
        case 3: free(bytes), bytes = calloc(size, 1), kept = 0, CHECK(bytes && !bytes[size - 1]); break;
        }
        CHECK(bytes);
        for (size_t at = 0; at < kept; at++) if (bytes[at] != index) __atomic_add_fetch(&damaged, 1, __ATOMIC_RELAXED);
        memset(bytes, index, size);
        slots[index].bytes = bytes, slots[index].size = size;
        // Leaves some of the machine to the tracer and the other tests.
        if (round % 256 == 0) usleep(500);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (long index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, work, (void *)index);
    say("ready"), await();
    stopping = 1;
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    say("damaged %ld", damaged);
}
