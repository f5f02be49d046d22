// `paced CALLS WORK BURST SLEEP_US KEPT_PERCENT`: after a line of input it makes that many allocations, with WORK steps
// of arithmetic after each and a sleep after each BURST of them. It tells its counts, and idles until the next line.
#include "counted.h"

int main(int count, char **arguments) {
    CHECK(count == 6);
    long calls = atol(arguments[1]), work = atol(arguments[2]), burst = atol(arguments[3]);
    long sleep_us = atol(arguments[4]), kept = atol(arguments[5]);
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
        if (call % burst == 0 && sleep_us) usleep(sleep_us);
    }
    tell_truth(), await();
}
