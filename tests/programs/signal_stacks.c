// A thread whose signal handler allocates on an alternate stack above the thread's own.
//
// early:    set up before `ready`; a timer interrupts the thread's calls
// late:     the same, set up only after the line of input
// faults:   posix_memalign stores its result in a page that is shut, so the handler is sure to interrupt it
// disarmed: the same, with SS_AUTODISARM
// harmless: only faults would use that stack, as in Rust; then the timer uses one that lies below, as in Python
#include "counted.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { SIGNALS = 500, STACK_BYTES = 1 << 16, AUTODISARM = 1 << 31 };
static const char *way;
static volatile long handled;
static void **shut;

static int is(const char *name) {
    return !strcmp(way, name);
}

// It uses the thread's cache only, in a size of its own, which glibc survives.
static void allocate(int number) {
    give(took(malloc(500), 500), 500);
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
    static char low_stack[STACK_BYTES];
    free(malloc(500)), free(malloc(40));
    if (!is("late")) set_up(stack);
    say("ready"), await();
    if (is("late")) set_up(stack);
    while (handled < SIGNALS && (is("faults") || is("disarmed"))) {
        mprotect(shut, 4096, PROT_NONE);
        CHECK(!posix_memalign(shut, 64, 100));
        took(*shut, 100);
    }
    work_under_timer();
    if (is("harmless")) {
        set_up(low_stack), handle(SIGALRM, SA_ONSTACK);
        handled = 0;
        work_under_timer();
    }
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
