// A job to record. Each line on stdin is a command, answered with "done".
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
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

__attribute__((noinline)) static void leak_slowly(void) {
    for (;; usleep(20000)) kept = memset(malloc(100 << 10), 1, 100 << 10);
}

// A thread without a guard page gets its stack as all do from glibc 2.42 on.
static void map_stacks(void) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setguardsize(&attributes, 0);
    pthread_create(&thread, &attributes, (void *(*)(void *))pause, NULL);
    kept = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    syscall(SYS_madvise, kept, 4096, 24 /* MADV_DONTNEED_LOCKED */) ? puts("refused") : puts("released");
}

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    puts("ready");
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "keep\n")) keep_blocks();
        if (!strcmp(line, "churn\n")) churn();
        if (!strcmp(line, "hog\n")) take_megabytes(256);
        if (!strcmp(line, "leak\n")) leak_slowly();
        if (!strcmp(line, "stacks\n")) map_stacks();
        if (!strcmp(line, "fork\n")) {
            if (fork() == 0) _exit(0);
            wait(NULL);
        }
        puts("done");
    }
    return 0;
}
