// A job to record. Each line on stdin is a command, answered with "done".
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *volatile kept;

__attribute__((noinline)) static void keep_blocks(void) {
    for (int i = 0; i < 100; i++) kept = malloc(1000);
}

__attribute__((noinline)) static void churn(void) {
    for (int i = 0; i < 5000; i++) free(kept = malloc(24));
}

__attribute__((noinline)) static void take_megabytes(int count) {
    for (int i = 0; i < count; i++) kept = memset(malloc(1 << 20), 1, 1 << 20);
}

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("ready");
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "keep\n")) keep_blocks();
        if (!strcmp(line, "churn\n")) churn();
        if (!strcmp(line, "hog\n")) take_megabytes(256);
        if (!strcmp(line, "fork\n")) {
            if (fork() == 0) _exit(0);
            wait(NULL);
        }
        puts("done");
    }
    return 0;
}
