// Does one thing that a probe could trip over, after `ready` and a line of input, and counts its own calls.
//
// To be interrupted inside the allocator for certain, it has posix_memalign store its result in a page that is shut.
// No lock is held by then.
#include "counted.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>

enum { ROUNDS = 200, STACK_BYTES = 1 << 16, CHILDREN = 2000 };
static void **shut;
static sigjmp_buf back;
static ucontext_t scheduler, coroutines[2];
static char stacks[2][STACK_BYTES];
static long done;

static void allocate(long size) {
    give(took(malloc(size), size), size);
    took(calloc(size, 1), size);
    done++;
}

static void on_fault(void (*handler)(int), int flags) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

static void jump_back(int number) {
    siglongjmp(back, number);
}

NOINLINE static void abandon_at(int depth) {
    if (depth) abandon_at(depth - 1);
    else CHECK(posix_memalign(shut, 64, 100) && !"returned");
    asm volatile("");
}

static void longjmps(void) {
    on_fault(jump_back, 0);
    for (volatile int round = 0; round < ROUNDS; round++) {
        if (!sigsetjmp(back, 1)) abandon_at(round % 7);
        // The block was allocated before the store that faulted, and is lost.
        took(shut, 100);
        allocate(300);
    }
}

static void allocate_and_open(int number) {
    allocate(number);
    mprotect(shut, 4096, PROT_READ | PROT_WRITE);
}

static void handlers(void) {
    sigaltstack(&(stack_t){.ss_sp = stacks[0], .ss_size = STACK_BYTES}, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        on_fault(allocate_and_open, round % 2 ? SA_ONSTACK : 0);
        mprotect(shut, 4096, PROT_NONE);
        CHECK(!posix_memalign(shut, 64, 100));
        took(*shut, 100);
    }
}

static void coroutine(int index) {
    for (;;) allocate(50 + index), swapcontext(&coroutines[index], &scheduler);
}

static void switches(void) {
    for (int index = 0; index < 2; index++) {
        getcontext(&coroutines[index]);
        coroutines[index].uc_stack = (stack_t){.ss_sp = stacks[index], .ss_size = STACK_BYTES};
        makecontext(&coroutines[index], (void (*)(void))coroutine, 1, index);
    }
    for (int round = 0; round < ROUNDS; round++) swapcontext(&scheduler, &coroutines[round % 2]), took(malloc(9), 9);
}

// Like a container's: it kills the process for any system call that it does not list.
static void install_filter(void) {
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW(read), ALLOW(write), ALLOW(brk), ALLOW(getpid), ALLOW(getppid), ALLOW(exit_group),
        ALLOW(getrandom), ALLOW(clock_gettime),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps}));
}

// One each millisecond, or as fast as it can.
static void forks(void) {
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    int status;
    for (int child = 0; child < CHILDREN; child++) {
        if (!fork()) _exit(strlen(strdup("seven b")));
        if ((due.tv_nsec += 1000000) >= 1000000000) due.tv_sec++, due.tv_nsec -= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        while (waitpid(-1, &status, WNOHANG) > 0) done += status == 7 << 8;
    }
    while (wait(&status) > 0) done += status == 7 << 8;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    const char *way = arguments[1];
    shut = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!strcmp(way, "seccomp")) install_filter();

    say("ready"), await();
    if (!strcmp(way, "longjmp")) longjmps();
    if (!strcmp(way, "handlers")) handlers();
    if (!strcmp(way, "coroutines")) switches();
    if (!strcmp(way, "forks")) forks();
    if (!strcmp(way, "late_seccomp")) install_filter();
    if (strstr(way, "seccomp")) while (done < ROUNDS) allocate(1000);
    say("done %ld", done);
    tell_truth(), await();
}
