// Fills whichever allocator serves malloc, and says what that allocator itself counts as in use.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL = 400000, LARGE = 600, LOST = 3000, LOST_BYTES = 640 };

void *small[SMALL], *large[LARGE];
static size_t usable[2], asked[LARGE];

static void *filled(size_t bytes) {
    return memset(malloc(bytes), 0x5a, bytes);
}

static void fill(void) {
    for (int i = 0; i < SMALL; i++) small[i] = filled(9 + random() % (i % 64 ? 300 : 9000));
    for (int i = 0; i < LARGE; i++) large[i] = filled(asked[i] = i ? 20000 + random() % 600000 : 70 << 20);
}

// From another thread, since that takes other paths in every allocator.
static void *thin(void *unused) {
    for (int i = 0; i < SMALL; i++)
        if (random() % 3 == 0) free(small[i]), small[i] = 0;
    for (int i = 1; i < LARGE; i += 2) free(large[i]), large[i] = 0;
    return unused;
}

static void *lose(void *unused) {
    for (int i = 0; i < LOST; i++) filled(LOST_BYTES);
    return unused;
}

static void in_a_thread(void *(*work)(void *)) {
    pthread_t thread;
    pthread_create(&thread, 0, work, 0);
    pthread_join(thread, 0);
}

static size_t in_use(void) {
    int (*mallctl)(const char *, void *, size_t *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
    int (*property)(const char *, size_t *) = dlsym(RTLD_DEFAULT, "MallocExtension_GetNumericProperty");
    size_t bytes = usable[0] + usable[1], length = sizeof bytes;
    uint64_t epoch = 1;
    if (mallctl) {
        mallctl("epoch", 0, 0, &epoch, sizeof epoch);
        mallctl("stats.allocated", &bytes, &length, 0, 0);
    } else if (property) {
        property("generic.current_allocated_bytes", &bytes);
    }
    return bytes;
}

int main(void) {
    char line[32];
    puts("ready");
    fflush(stdout);
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "fill\n")) fill();
        if (!strcmp(line, "thin\n")) in_a_thread(thin);
        if (!strcmp(line, "lose\n")) in_a_thread(lose);
        usable[0] = usable[1] = 0;
        for (int i = 0; i < SMALL; i++) usable[0] += small[i] ? malloc_usable_size(small[i]) : 0;
        for (int i = 0; i < LARGE; i++) usable[1] += large[i] ? malloc_usable_size(large[i]) : 0;
        size_t touched = 0;
        for (int i = 0; i < LARGE; i++) touched += large[i] ? asked[i] : 0;
        printf("done {\"in_use\": %zu, \"small\": %zu, \"touched\": %zu, \"lost\": %d}\n", in_use(), usable[0], touched,
               LOST * LOST_BYTES);
        fflush(stdout);
    }
}
