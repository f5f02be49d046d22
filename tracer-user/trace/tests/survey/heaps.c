// Builds a heap of known composition. Each line on stdin is a command, answered by glibc's and the kernel's figures.
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PAGE ((size_t)4096)

static sem_t done;
static void *volatile kept;
static char *heap_blocks[512];

static void *filled(void *block, size_t size) {
    if (!block || block == MAP_FAILED) abort();
    return kept = memset(block, 0x5a, size);
}

static void *take(size_t size) { return filled(malloc(size), size); }

static char *map(size_t size, int access, int flags, int fd) {
    char *start = mmap(NULL, size, access, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    if (start == MAP_FAILED) abort();
    return start;
}

static char *map_private(size_t size) { return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE, -1); }

static void read_pages(volatile char *start, size_t size) {
    for (size_t offset = 0; offset < size; offset += PAGE) (void)start[offset];
}

static size_t mixed_size(unsigned *seed) {
    int kind = rand_r(seed) % 100;
    return 1 + rand_r(seed) % (kind < 80 ? 120 : kind < 98 ? 3000 : 90000);
}

// About 1.2 KiB a block. Half are freed, some in runs, so that all kinds of bin fill.
static void fragment(size_t count, unsigned seed) {
    void **blocks = (void **)map_private(count * sizeof(void *));
    for (size_t i = 0; i < count; i++) blocks[i] = take(mixed_size(&seed));
    for (size_t i = 0; i < count; i++)
        if (i / 100 % 4 == 0 || rand_r(&seed) % 3 == 0) free(blocks[i]);
    munmap(blocks, count * sizeof(void *));
}

static void *fragment_and_rest(void *count) {
    fragment((size_t)count, 2);
    sem_post(&done);
    for (;;) pause();
}

static void *churn(void *unused) {
    enum { SLOTS = 20000 };
    unsigned seed = 3;
    void **blocks = calloc(SLOTS, sizeof(void *));
    for (size_t turn = 0;; turn++) {
        size_t slot = rand_r(&seed) % SLOTS;
        free(blocks[slot]);
        blocks[slot] = take(mixed_size(&seed));
        if (turn == 20 * SLOTS) sem_post(&done);
    }
    return unused;
}

static void *pile(void *in_thread) {
    for (int i = 0; i < 5000; i++) take(200), take(5000);
    if (in_thread) sem_post(&done), pause();
    return NULL;
}

static void start_thread(void *(*work)(void *), size_t argument) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)argument);
    sem_wait(&done);
}

// 5 MiB of plain mappings around 73 MiB of chunks. The kernel merges them into one mapping.
static void mapped_chunks(void) {
    for (size_t alignment = 16; alignment <= 65536; alignment *= 8) {
        filled(map_private(MIB + PAGE), MIB + PAGE);
        filled(memalign(alignment, 8 * MIB), 8 * MIB);
        take(4 * MIB);
    }
    filled(realloc(memalign(64, 2 * MIB), 12 * MIB), 12 * MIB);
    filled(realloc(memalign(4096, 6 * MIB), MIB), MIB);
}

// 32 MiB live in the heap with 32 MiB of holes between, 16 live and mapped, 24 plain, 12 shared, 20 of a file.
static void known_parts(void) {
    for (int i = 0; i < 512; i++) heap_blocks[i] = take(64 * 1024 - 16), take(64 * 1024 - 16);
    take(100);
    for (int i = 0; i < 512; i++) free(heap_blocks[i]);
    filled(malloc(256 * MIB), 16 * MIB);
    char *huge = (char *)(((uintptr_t)map_private(66 * MIB) + 2 * MIB - 1) & -(2 * MIB));
    madvise(huge, 64 * MIB, 14 /* MADV_HUGEPAGE */);
    filled(huge, 16 * MIB);
    read_pages(huge + 16 * MIB, 48 * MIB);
    read_pages(map_private(40 * MIB), 40 * MIB);
    char *reserved = map(MIB * MIB, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
    mprotect(reserved + MIB * MIB / 2, 8 * MIB, PROT_READ | PROT_WRITE);
    filled(reserved + MIB * MIB / 2, 8 * MIB);
    filled(map(8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, -1), 8 * MIB);
    int segment = open("/dev/shm", O_RDWR | 020200000 /* O_TMPFILE */, 0600), file = open("data", O_RDONLY);
    if (ftruncate(segment, 4 * MIB) || file < 0) abort();
    filled(map(4 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, segment), 4 * MIB);
    read_pages(map(20 * MIB, PROT_READ, MAP_PRIVATE, file), 20 * MIB);
}

static void report(void) {
    char line[200];
    struct mallinfo info = mallinfo();
    int length = snprintf(line, sizeof line, "done %d %u %u %u\n", getpid(), info.uordblks, info.fordblks, info.hblkhd);
    if (write(1, line, length) != length) abort();
}

// The child copies 10 MiB of the parent's 40 MiB block, answers in the parent's place, and rests.
static void fork_and_copy(void) {
    char *block = take(40 * MIB);
    if (fork() != 0) return;
    filled(block, 10 * MIB);
    report();
    for (;;) pause();
}

static void run(const char *command, char **argv) {
#define IS(name) (strcmp(command, name "\n") == 0)
    if (IS("fragment")) fragment(30000, 1);
    if (IS("fragment-gigabyte")) fragment(900000, 1);
    if (IS("thread")) start_thread(fragment_and_rest, 10000);
    if (IS("big-thread")) start_thread(fragment_and_rest, 120000);
    if (IS("churn")) start_thread(churn, 0);
    if (IS("mapped")) mapped_chunks();
    if (IS("parts")) known_parts();
    if (IS("foreign-sbrk")) filled(sbrk(3 * MIB + 24), 3 * MIB);
    if (IS("block-brk")) mmap((char *)sbrk(0) + PAGE, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (IS("trim")) malloc_trim(0);
    if (IS("pile")) pile(NULL);
    if (IS("pile-in-new-thread")) start_thread(pile, 1);
    if (IS("fastbins")) {
        void **chain = NULL, **next;
        for (int i = 0; i < 300000; i++) *(next = take(56)) = chain, chain = next;
        for (; chain; chain = next) next = *chain, free(chain);
    }
    if (IS("exec")) execv(argv[0], argv);
    if (IS("leave-to-thread")) report(), pthread_exit(NULL);
    IS("fork") ? fork_and_copy() : report();
}

int main(int argc, char **argv) {
    char command[64];
    sem_init(&done, 0, 0);
    mallopt(M_MMAP_THRESHOLD, 128 * 1024);
    report();
    while (fgets(command, sizeof command, stdin)) run(command, argv);
    return argc - 1;
}
