// Ways in which a C program grows, and ways in which it only seems to: `native NAME [--fixed] [--seconds N]`.
// Each takes a step every 10 ms. The line to blame ends in `culprit: NAME`.
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KIB = 1024, MIB = 1024 * 1024, PAGE = 4096, STEPS_A_SECOND = 100, WORKERS = 3 };
static int fixed, trimming;
static long steps = 25 * STEPS_A_SECOND;
static void *volatile sink;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void ready(void) { printf("ready pid=%d\n", getpid()), fflush(stdout); }

static void repeat(void (*step)(long)) {
    double start = now();
    for (long index = 0; index < steps; index++) {
        step(index);
        if (trimming && index % STEPS_A_SECOND == 0) malloc_trim(0);
        double ahead = start + (index + 1.0) / STEPS_A_SECOND - now();
        if (ahead > 0) usleep(ahead * 1e6);
    }
}

static void idle(long index) { (void)index; }

static char *written(void *block, size_t size) { return sink = memset(block, 1, size); }

static char *random_data(char *block, size_t size, unsigned long seed) {
    for (size_t at = 0; at < size; at += sizeof seed) *(unsigned long *)(block + at) = seed = seed * 6364136223846793005 + 1;
    return block;
}

static void *in_thread(void *step) { return repeat(step), NULL; }

static void in_threads(void (*const step[WORKERS])(long)) {
    pthread_t threads[WORKERS];
    for (int index = 0; index < WORKERS; index++) pthread_create(&threads[index], NULL, in_thread, step[index]);
    for (int index = 0; index < WORKERS; index++) pthread_join(threads[index], NULL);
}

static void in_workers(void (*begin)(int), void (*step)(long)) {
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (begin) begin(worker);
        repeat(step), _exit(0);
    }
    while (wait(NULL) > 0) {}
}

// 300,000 short-lived blocks a second.
static void churn(long index) {
    for (int call = 0; call < 3000; call++) free(sink = malloc(16 + (index + call * 7) % 400)); // culprit: churn
}

// Among them, 1,000 a second of a size that they have too.
static void hidden_leak(long index) {
    for (int part = 0; part < 10; part++) {
        for (int call = 0; call < 300; call++) free(sink = malloc(16 + (index + call * 7) % 400));
        char *block = written(malloc(300), 300); // culprit: hidden_leak
        if (fixed) free(block);
    }
}

static void leak(long index) {
    char *block = written(malloc(9000 + index % 5000), 9000); // culprit: thread_leak
    if (fixed) free(block);
}

static void mapping_leak(long index) {
    if (index % 10) return;
    char *region = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // culprit: mapping_leak
    written(region, MIB);
    if (fixed) munmap(region, MIB);
}

// Shrinking a buffer to its result, while the next is already being filled, leaves a hole that no buffer fits.
static void shrink(long index) {
    static __thread char *last;
    static volatile char results[64];
    char *next = written(malloc(100 * KIB), 100 * KIB);
    if (last && !fixed) sink = realloc(last, 64); // culprit: thread_fragmentation
    if (last && fixed) results[index % 64] = last[0], free(last);
    last = next;
}

static void two_causes(long index) {
    shrink(index);
    if (index % 4 == 0) sink = fixed ? NULL : written(malloc(120 * KIB), 120 * KIB); // culprit: leak_beside_fragmentation
}

// Each second's blocks have a size of their own, and one in twenty outlives that second.
static void sparse_survivors(long index) {
    static char *blocks[8 * MIB / 48];
    static int count;
    size_t size = 48;
    for (long second = 0; second < index / STEPS_A_SECOND % 24; second++) size += size < 128 ? 16 : size < 256 ? 32 : size / 4;
    for (size_t bytes = 0; bytes < 30 * KIB; bytes += size) blocks[count++] = written(malloc(size), size); // culprit: sparse_survivors
    if ((index + 1) % STEPS_A_SECOND) return;
    for (; count; count--) if (fixed || count % 20) free(blocks[count - 1]);
}

static void leave_holes(void) {
    static char *buffers[2000];
    for (int index = 0; index < 2000; index++) {
        buffers[index] = written(malloc(60 * KIB), 60 * KIB);
        if (!fixed) sink = malloc(200);
    }
    for (int index = 0; index < 2000; index++) free(buffers[index]);
}

static void segments(long index) {
    if (index % 10) return;
    int file = memfd_create("frame", 0);
    if (ftruncate(file, MIB)) abort();
    char *segment = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0); // culprit: segments
    close(file), written(segment, MIB);
    if (fixed) munmap(segment, MIB);
}

static char *data;
enum { DATA = 256 * MIB, TABLE = 48 * MIB };

static void fill(long index) {
    memset(data + index * 16 * PAGE % DATA, 1, 16 * PAGE); // culprit: lazy_block inherited
}

static void read_on(long index) {
    for (int page = 0; page < 16; page++) sink = (void *)(long)data[(index * 16 + page) * PAGE % DATA];
}

static void load_same(int worker) {
    if (!fixed) data = random_data(malloc(TABLE), TABLE, 7 + 0 * worker); // culprit: same_tables
}

static void load_different(int worker) {
    data = random_data(malloc(TABLE), TABLE, 1000 + worker);
    written(malloc(TABLE), TABLE);
}

static void reserve(long index) {
    if (index % 10 == 0) sink = mmap(NULL, 16 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (index % 10 == 5) sink = malloc(64 * MIB);
}

static char *cache[4000];

static void remember(long index) {
    for (int entry = index * 8; entry < index * 8 + 8 && entry < 4000; entry++) cache[entry] = written(malloc(20000), 20000);
}

static void replace(long index) { free(cache[index % 4000]), cache[index % 4000] = written(malloc(20000), 20000); }

static void memoise(long index) {
    for (int call = 0; call < 8; call++) {
        char **entry = &cache[random() % 4000 + 0 * index];
        if (!*entry) *entry = written(malloc(20000), 20000);
    }
}

static char **queue;
static long queue_length, queue_pace, queue_at, leak_period = 1;

// A full queue replaces blocks of the very size that another line leaks, 200 a second.
static void beside_queue(long index) {
    for (long call = 0; call < queue_pace; call++, queue_at++) {
        char *newest = written(malloc(4000), 4000);
        free(queue[queue_at % queue_length]), queue[queue_at % queue_length] = newest;
    }
    if (fixed || index % leak_period) return;
    for (long call = 0; call < 2 * leak_period; call++) written(malloc(4000), 4000); // culprit: fast_queue long_queue slow_queue short_queue quiet_queue
}

static void busy_beside_queue(long index) { churn(index), beside_queue(index); }

static void late_beside_queue(long index) { beside_queue(index + leak_period / 2); }

static void fill_queue(long length, long pace) {
    queue = calloc(queue_length = length, sizeof *queue), queue_pace = pace;
    for (long index = 0; index < length; index++) queue[index] = written(malloc(4000), 4000);
}

// Once a second, short-lived blocks are the first to need each new page, and another line keeps blocks of their size.
static void temporary_blocks(long index) {
    churn(index);
    for (int call = 0; call < 200 && index % STEPS_A_SECOND == 0; call++) {
        free(sink = memset(malloc(5000), 1, 5000));
        if (!fixed) sink = memset(malloc(5000), 2, 5000); // culprit: temporary_blocks
    }
}

int main(int count, char **arguments) {
    for (int index = 2; index < count; index++) {
        fixed |= !strcmp(arguments[index], "--fixed");
        trimming |= !strcmp(arguments[index], "--trim");
        if (!strcmp(arguments[index], "--seconds")) steps = atol(arguments[++index]) * STEPS_A_SECOND;
    }
#define IS(name) !strcmp(arguments[1], name)
    if (IS("hidden_leak")) ready(), repeat(hidden_leak);
    else if (IS("thread_leak")) ready(), in_threads((void (*[])(long)){churn, leak, idle});
    else if (IS("lone_leak")) ready(), repeat(leak);
    else if (IS("mapping_leak")) ready(), repeat(mapping_leak);
    else if (IS("thread_fragmentation")) ready(), in_threads((void (*[])(long)){shrink, shrink, idle});
    else if (IS("old_fragmentation")) leave_holes(), ready(), repeat(idle);
    else if (IS("leak_beside_fragmentation")) ready(), repeat(two_causes);
    else if (IS("sparse_survivors")) ready(), repeat(sparse_survivors);
    else if (IS("segments")) ready(), repeat(segments);
    else if (IS("inherited")) {
        data = mmap(NULL, DATA, PROT_READ | PROT_WRITE, (fixed ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
        written(data, DATA), ready(), in_workers(NULL, fill);
    } else if (IS("same_tables")) {
        if (fixed) data = random_data(malloc(TABLE), TABLE, 7);
        ready(), in_workers(load_same, idle);
    } else if (IS("different_tables")) ready(), in_workers(load_different, idle);
    else if (IS("lazy_block")) data = malloc(DATA), ready(), repeat(fill);
    else if (IS("mapped_file")) {
        int file = open("/var/tmp", O_TMPFILE | O_RDWR, 0600);
        if (ftruncate(file, DATA)) abort();
        data = mmap(NULL, DATA, PROT_READ, MAP_PRIVATE, file, 0);
        ready(), repeat(read_on);
    } else if (IS("churn")) ready(), repeat(churn);
    else if (IS("reserved")) ready(), repeat(reserve);
    else if (IS("filling_cache")) ready(), repeat(remember);
    else if (IS("memoising")) ready(), repeat(memoise);
    else if (IS("fast_queue")) fill_queue(2000, 1500), leak_period = 100, ready(), repeat(beside_queue);
    else if (IS("long_queue")) fill_queue(40000, 6), ready(), repeat(beside_queue);
    else if (IS("slow_queue")) fill_queue(20000, 2), leak_period = 100, ready(), repeat(busy_beside_queue);
    else if (IS("short_queue")) fill_queue(500, 3), ready(), repeat(busy_beside_queue);
    else if (IS("quiet_queue")) fill_queue(20000, 1), leak_period = 400, ready(), repeat(late_beside_queue);
    else if (IS("temporary_blocks")) ready(), repeat(temporary_blocks);
    else if (IS("full_cache")) {
        for (int index = 0; index < 500; index++) remember(index);
        ready(), repeat(replace);
    } else return fprintf(stderr, "no such case: %s\n", arguments[1]), 2;
    return 0;
}
