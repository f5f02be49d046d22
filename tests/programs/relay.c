// Its first thread exits at once. Then a line `pass` makes the only thread start another and exit, and any other line
// makes it keep a block.
#include "counted.h"

#include <pthread.h>

static pthread_t previous;

NOINLINE static void keep_for_good(void) { took(malloc(777), 777); }

static void *run(void *unused) {
    pthread_join(previous, NULL);
    previous = pthread_self();
    say("ready");
    char line[16];
    while (read(0, line, sizeof line) > 0) {
        if (line[0] == 'p') return pthread_create(&(pthread_t){0}, NULL, run, NULL), unused;
        keep_for_good();
        say("kept");
    }
    _exit(0);
}

int main(void) {
    previous = pthread_self();
    pthread_create(&(pthread_t){0}, NULL, run, NULL);
    pthread_exit(NULL);
}
