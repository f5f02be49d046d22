// A thread whose signal handler allocates on an alternate stack above the thread's own.
//
// early:    set up before `ready`; a timer interrupts the thread's calls
// late:     the same, set up only after the line of input
// faults:   posix_memalign stores its result in a page that is shut, so the handler is sure to interrupt it
// disarmed: the same, with SS_AUTODISARM
// backtrace: like faults, and the handler unwinds its stack in place of allocating
#include "counted.h"

#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { SIGNALS = 500, STACK_BYTES = 1 << 16, AUTODISARM = 1 << 31 };
static const char *way;
static volatile long handled, whole;
static void *outermost;
static void **shut;

static int is(const char *name) {
    return !strcmp(way, name);
}

static void *outermost_frame(void) {
    void *frames[64];
    return frames[backtrace(frames, 64) - 1];
}

// It uses the thread's cache only, in a size of its own, which glibc survives.
static void allocate(int number) {
    if (is("backtrace")) whole += outermost_frame() == outermost;
    else give(took(malloc(500), 500), 500);
    if (number == SIGSEGV) mprotect(shut, 4096, PROT_READ | PROT_WRITE);
    handled += handled < SIGNALS;
}

static void handle(int number, int flags) {
    sigaction(number, &(struct sigaction){.sa_handler = allocate, .sa_flags = flags | SA_RESTART}, NULL);
}

static void set_up(char *stack) {
    CHECK(!sigaltstack(&(stack_t){stack, is("disarmed") ? AUTODISARM : 0, STACK_BYTES}, NULL));
    handle(SIGSEGV, SA_ONSTACK);
    handle(SIGALRM, is("early") || is("late") ? SA_ONSTACK : 0);
}

static void mask_timer(int how) {
    sigset_t timer;
    sigemptyset(&timer), sigaddset(&timer, SIGALRM);
    pthread_sigmask(how, &timer, NULL);
}

static void work_under_timer(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    mask_timer(SIG_UNBLOCK);
    while (handled < SIGNALS) give(took(malloc(40), 40), 40);
    mask_timer(SIG_BLOCK);
}

static void *work(void *stack) {
    outermost = outermost_frame();
    free(malloc(500)), free(malloc(40));
    if (!is("late")) set_up(stack);
    say("ready"), await();
    if (is("late")) set_up(stack);
    while (handled < SIGNALS && !is("early") && !is("late")) {
        mprotect(shut, 4096, PROT_NONE);
        CHECK(!posix_memalign(shut, 64, 100));
        took(*shut, 100);
    }
    work_under_timer();
    say("whole %ld", whole);
    say("done %ld", handled);
    tell_truth(), await();
    _exit(0);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    way = arguments[1];
    shut = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mask_timer(SIG_BLOCK);
    // The first thread's stack lies above all others.
    char stack[STACK_BYTES];
    pthread_t thread;
    pthread_create(&thread, NULL, work, stack);
    pthread_join(thread, NULL);
}
