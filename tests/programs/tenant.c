// A job for a container. Each line of input is an order, which the youngest of its processes carries out.
#include "counted.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define NO_TAIL_CALL asm volatile("" ::: "memory")

static char *self;

static inline __attribute__((always_inline)) void keep_inlined(long size) {
    took(malloc(size), size);  // inlined
}

NOINLINE static void keep_inside(long size) {
    keep_inlined(size);  // caller
    NO_TAIL_CALL;
}

NOINLINE static void work(void) {
    memset(&truth, 0, sizeof truth);
    for (int round = 0; round < 50; round++) keep_inside(60000), give(took(calloc(7, 11), 77), 77);
    tell_truth();
#ifdef __GLIBC__
    say("heap %d", mallinfo().uordblks);
#else
    say("heap unknown");
#endif
}

// push rbp; mov rbp, rsp; call rsi; pop rbp; ret
NOINLINE static void through_generated_code(void) {
    static const unsigned char bytes[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), text[64];
    memcpy(code, bytes, sizeof bytes);
    sprintf(text, "/tmp/perf-%d.map", getpid());
    int map = open(text, O_WRONLY | O_CREAT, 0600);
    CHECK(write(map, text, sprintf(text, "%lx 8 compiled inside\n", (long)code)) > 0);
    ((void (*)(long, void (*)(long)))code)(4321, keep_inside);
    NO_TAIL_CALL;
}

// Only system calls are seen of a process so short-lived.
NOINLINE static void map_and_leave(void) {
    CHECK(mmap(NULL, 5 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    _exit(0);
}

static void *obey(void *unused) {
    char order;
    pthread_t thread;
    say("ready");
    while (read(0, &order, 1) == 1) {
        await();
        if (order == 'w') work();
        if (order == 'g') through_generated_code(), _exit(0);
        if (order == 'm') pthread_create(&thread, NULL, obey, NULL), pthread_exit(NULL);
        if (order == 'f' || order == 'e' || order == 'b') {
            if (fork() > 0) wait(NULL);
            else if (order == 'e') execl(self, self, NULL);
            else if (order == 'b') execl("/bin/brief", "brief", "brief", NULL);
        }
        say("ready");
    }
    _exit(0);
    return unused;
}

int main(int count, char **arguments) {
    self = arguments[0];
    if (count > 1) map_and_leave();
    obey(NULL);
}
