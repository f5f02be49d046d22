// Work to be timed. `loops N idle|busy` first forks N workers. Then each line of input is a command, and its answer
// a line that begins with `=`.
#include "counted.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>

enum { MOST_WORKERS = 1024, LINE_WORDS = 16 };
static volatile long *progress;
static void *volatile sink;

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

// About 300,000 pairs a second on a core of its own, as a PyTorch trainer makes.
static void work(int worker) {
    for (unsigned long state = worker;; progress[worker * LINE_WORDS]++) {
        sink = malloc(16 + state % 400);
        for (int step = 0; step < 2500; step++) {
            state = state * 6364136223846793005 + 1;
            __asm__("" : "+r"(state));
        }
        free(sink);
    }
}

// Each number takes a path of its own through these two, and so makes a stack of its own.
NOINLINE static void right(long path, int depth);
NOINLINE static void left(long path, int depth) {
    if (depth) (path & 1 ? left : right)(path >> 1, depth - 1); else free(sink = malloc(1 << 20));
    __asm__ volatile("nop");
}
NOINLINE static void right(long path, int depth) {
    if (depth) (path & 1 ? left : right)(path >> 1, depth - 1); else free(sink = malloc(1 << 20));
    __asm__ volatile("nop; nop");
}

static void once(const char *what, long index) {
    if (what[0] == 'p') free(sink = malloc(64));
    else if (what[0] == 'k') sink = malloc(24);
    else if (what[0] == 's') syscall(SYS_getppid);
    else if (what[0] == 'd') left(index, 20), index % 50 || usleep(500);
    else if (what[0] == 'c' && fork() == 0) usleep(what[1] == 'h' ? 50000 : 0), free(sink = malloc(64)), _exit(0);
    else if (what[0] == 'c') wait(NULL);
    else if (what[0] == 'f') {
        static char region[256 << 12] __attribute__((aligned(4096)));
        region[index % 256 << 12] = 1;
        if (index % 256 == 255) madvise(region, sizeof region, MADV_DONTNEED);
    }
}

int main(int count, char **arguments) {
    int workers = count > 1 ? atoi(arguments[1]) : 0;
    progress = mmap(NULL, MOST_WORKERS * LINE_WORDS * sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int worker = 0; worker < workers; worker++) {
        if (fork()) continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (!strcmp(arguments[2], "busy")) work(worker);
        pause();
    }
    say("ready");
    char what[32];
    // pairs, keep, syscalls, faults, distinct, children, c (children that do not linger): ns each. total: rounds so far.
    for (long times; scanf("%31s %ld", what, &times) == 2;) {
        double start = now_ns(), total = 0;
        for (long index = 0; index < times; index++) once(what, index);
        for (int worker = 0; worker < workers; worker++) total += progress[worker * LINE_WORDS];
        say("= %f", times ? (now_ns() - start) / times : total);
    }
}
