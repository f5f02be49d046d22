// Does what each line on stdin says, answers "did LINE", and counts the SIGINTs that it gets.
// It starts by keeping as many 4 MiB blocks as its argument says.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static volatile sig_atomic_t interrupts;
static void *volatile kept;

static void count(int number) {
    (void)number;
    interrupts++;
}

__attribute__((noinline)) static void keep_a_block(void) { kept = malloc(4 << 20); }

int main(int argc, char **argv) {
    signal(SIGINT, count);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int blocks = argc > 1 ? atoi(argv[1]) : 0; blocks > 0; blocks--) keep_a_block();
    puts("ready");
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "keep\n")) keep_a_block();
        if (!strcmp(line, "count\n")) printf("interrupts: %d.\n", interrupts);
        if (!strncmp(line, "exit ", 5)) return atoi(line + 5);
        printf("did %s", line);
    }
    return 0;
}
