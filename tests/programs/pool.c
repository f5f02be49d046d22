// Forks one worker after another. Lines of input make each be born, keep 1000 blocks, and exit.
#include "counted.h"

#include <sys/prctl.h>
#include <sys/wait.h>

static void *volatile kept;

NOINLINE static void keep_in_a_worker(void) {
    for (int block = 0; block < 1000; block++) kept = malloc(1000);
}

int main(void) {
    // Labels must carry this as text.
    prctl(PR_SET_NAME, "a\"b\\c\n}\xff");
    kept = malloc(1);
    say("ready %lu", (unsigned long)sbrk(0));
    for (;;) {
        await();
        if (fork() == 0) {
            say("born %d", getpid()), await();
            keep_in_a_worker();
            say("kept"), await();
            _exit(0);
        }
        wait(NULL);
        say("gone");
    }
}
