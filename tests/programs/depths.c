// Allocates at the bottom of stacks of several kinds. It is built without frame pointers.
#include "counted.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define NO_TAIL_CALL asm volatile("" ::: "memory")

NOINLINE static void keep(long size) {
    took(malloc(size), size);
    NO_TAIL_CALL;
}

NOINLINE static void descend(int depth, long size) {
    volatile char room[100];
    room[0] = 1;
    if (depth > 1) descend(depth - 1, size); else keep(size);
    room[1] = room[0];
}

// Its middle pages are never touched, so they cannot be copied.
NOINLINE static void with_a_hole(void) {
    volatile char room[60000];
    madvise((void *)(((long)room + 8192) & ~4095l), 32768, MADV_DONTNEED);
    keep(1003);
    room[0] = 1;
}

NOINLINE static void realigned(int length) {
    volatile char aligned[64] __attribute__((aligned(64))), sized[length];
    aligned[0] = sized[0] = 1;
    keep(1004);
    aligned[1] = sized[0];
}

NOINLINE static int compare(const void *left, const void *right) {
    keep(1005);
    return left < right;
}

NOINLINE static void handler(int number) {
    keep(1000 + number);
    NO_TAIL_CALL;
}

NOINLINE static void *in_thread(void *unused) {
    descend(5, 1006);
    NO_TAIL_CALL;
    return unused;
}

NOINLINE static void from_plugin(const char *path, long size) {
    void *plugin = dlopen(path, RTLD_NOW);
    CHECK(plugin);
    ((void *(*)(long))dlsym(plugin, "enter"))(size);
    dlclose(plugin);
}

// Makes a frame, calls its second argument and returns. Or the same with the frame pointer spoilt.
#ifdef __aarch64__
static const unsigned with[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
static const unsigned without[] = {0xa9bf7bfd, 0xd280001d, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
// Only a caller's own frame pointer tells where its frame is.
__attribute__((optimize("no-omit-frame-pointer")))
#else
static const unsigned char with[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
static const unsigned char without[] = {0x55, 0x48, 0x31, 0xed, 0xff, 0xd6, 0x5d, 0xc3};
#endif
NOINLINE static void through_generated_code(int frame_pointer, long size) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    memcpy(code, frame_pointer ? with : without, sizeof with);
    __builtin___clear_cache(code, code + sizeof with);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, frame_pointer ? "w" : "a");
    fprintf(map, "%lx %zx compiled kernel %ld\n", (long)code, sizeof with, size), fclose(map);
    ((void (*)(long, void (*)(long)))code)(size, keep);
    NO_TAIL_CALL;
}

NOINLINE static void *frequent(void) { return took(malloc(16), 16); }
NOINLINE static void *bulky(void) { return took(malloc(60000), 60000); }
NOINLINE static void *large(void) { return took(malloc(1 << 20), 1 << 20); }
NOINLINE static void *rare(void) { return took(malloc(200), 200); }

int main(int count, char **arguments) {
    pthread_t thread;
    int pair[2] = {0, 1};
    say("ready"), await();
    if (!strcmp(arguments[1], "sampled")) {
        for (int round = 0; round < 200000; round++) {
            give(frequent(), 16);
            if (round % 20 == 0) give(bulky(), 60000);
            if (round % 2000 == 0) give(large(), 1 << 20);
            if (round == 150000) rare();
        }
    } else if (count == 4) {
        descend(300, 1001), descend(3000, 1002), with_a_hole(), realigned(count);
        qsort(pair, 2, sizeof *pair, compare);
        pthread_create(&thread, NULL, in_thread, NULL), pthread_join(thread, NULL);
        signal(SIGUSR1, handler), raise(SIGUSR1);
        from_plugin(arguments[2], 1007), from_plugin(arguments[3], 1008);
        through_generated_code(1, 1011), through_generated_code(0, 1012);
        keep(40 << 20);
        // Gone long before anyone could look at it in /proc.
        if (fork() == 0) execl(arguments[0], arguments[0], "brief", arguments[2], NULL);
        wait(NULL);
    }
    say("done"), await();
}

__attribute__((constructor)) static void maybe_be_brief(int count, char **arguments) {
    if (count == 3) from_plugin(arguments[2], 1009), _exit(0);
}
