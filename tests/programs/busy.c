// Leaks under a flood of short-lived blocks until a line of input comes, then calms down.
#include "counted.h"

#include <malloc.h>
#include <poll.h>

NOINLINE static void leak(long size) {
    memset(took(malloc(size), size), 1, size);
}

NOINLINE static void churn(unsigned long state) {
    long size = 1000 + state % 7 * 300;
    void *block = took(malloc(size), size);
    for (int step = 0; step < 4000; step++) {
        state = state * 6364136223846793005 + 1;
        __asm__("" : "+r"(state));
    }
    give(block, size);
}

int main(void) {
    say("ready"), await();
    for (long round = 0; round % 1000 || !poll(&(struct pollfd){0, POLLIN, 0}, 1, 0); round++) {
        churn(round);
        if (round % 50 == 0) leak(200);
    }
    await();
    struct mallinfo2 heap = mallinfo2();
    say("heap %zu", heap.uordblks);
    tell_truth(), await();
    for (int round = 0; round < 10; round++) leak(7777);
    say("done"), await();
}
