// `paced CALLS WORK SPIN_NS BURST SLEEP_US KEPT_PERCENT`: after a line of input it makes that many allocations, with
// WORK steps of arithmetic and a busy wait after each, and a sleep after each BURST of them. It tells its counts, and
// idles until the next line.
#include "counted.h"
#include <time.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(int count, char **arguments) {
    CHECK(count == 7);
    long calls = atol(arguments[1]), work = atol(arguments[2]), spin_ns = atol(arguments[3]);
    long burst = atol(arguments[4]), sleep_us = atol(arguments[5]), kept = atol(arguments[6]);
    unsigned long state = 1;
    // Else the census would find the block that holds the thread's cache, which is no call of ours.
    free(malloc(40));
    say("ready"), await();
    for (long call = 1; call <= calls; call++) {
        char *volatile block = malloc(40);
        *block = 1;
        truth.allocations++;
        if (call % 100 >= kept) free(block), truth.frees++;
        for (long step = 0; step < work; step++) {
            state = state * 6364136223846793005 + 1;
            __asm__("" : "+r"(state));
        }
        if (spin_ns)
            for (long end_ns = now_ns() + spin_ns; now_ns() < end_ns;) {}
        if (call % burst == 0 && sleep_us) usleep(sleep_us);
    }
    tell_truth(), await();
}
