// A full queue replaces blocks of the size that another line leaks. It takes a step every 10 ms.
// `Shape` in tests/benches/overhead/queues.rs explains the arguments, and python/bounded_queue.py is its twin.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OLDEST, RANDOM, BATCHES, FREE_FIRST };
enum { STEPS_A_SECOND = 100, BATCH_STEPS = 20 };
static void *volatile sink, *volatile kept;

#define BLOCK (sink = memset(malloc(size + rand() % spread), 1, size))

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static long next(char ***arguments) { return atol(*++*arguments); }

int main(int count, char **words) {
    if (count != 12) return 2;
    long size = next(&words), spread = next(&words), eviction = next(&words), length = next(&words);
    long pace = next(&words), leak = next(&words), period = next(&words), is_held = next(&words);
    long fills_itself = next(&words), churn = next(&words), seconds = next(&words), at = 0;
    char **queue = calloc(length, sizeof *queue);
    for (long index = 0; index < length && !fills_itself; index++) queue[index] = BLOCK;
    puts("ready"), fflush(stdout);
    double start = now();
    for (long step = 0; step < seconds * STEPS_A_SECOND; step++) {
        for (long call = 0; call < churn; call++) free(sink = malloc(call % 2 ? size : 16 + (step + call * 7) % 400));
        long due = eviction != BATCHES ? pace : step % BATCH_STEPS ? 0 : BATCH_STEPS * pace;
        for (due = fills_itself && !step ? length : due; due > 0; due--, at++) {
            char **place = &queue[eviction == RANDOM && at >= length ? rand() % length : at % length];
            if (eviction == FREE_FIRST) free(*place), *place = NULL;
            char *newest = BLOCK;
            free(*place), *place = newest;
        }
        for (long call = 0; step % period == period / 2 && call < leak * period; call++) {
            void **block = BLOCK; // culprit
            if (is_held) *block = kept, kept = block;
        }
        double ahead = start + (step + 1.0) / STEPS_A_SECOND - now();
        if (ahead > 0) usleep(ahead * 1e6);
    }
}
