// A program's own count of its calls, and a way to talk to the test that allocates nothing.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noclone))
#define ADD(field, amount) __atomic_add_fetch(&truth.field, (amount), __ATOMIC_RELAXED)
#define CHECK(condition) ((condition) ? (void)0 : (say("failed: %s", #condition), _exit(99)))

static struct { long allocations, frees, unmatched_frees, allocated_bytes, live_bytes; } truth;

static inline void say(const char *format, ...) {
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line - 1, format, arguments);
    va_end(arguments);
    line[length++] = '\n';
    if (write(1, line, length) != length) _exit(98);
}

// Returns at the next line of input, or at its end.
static inline void await(void) {
    char byte;
    while (read(0, &byte, 1) == 1 && byte != '\n') {}
}

static inline void *took(void *block, long size) {
    CHECK(block);
    ADD(allocations, 1);
    ADD(allocated_bytes, size);
    ADD(live_bytes, size);
    return block;
}

static inline void gave(long size) {
    ADD(frees, 1);
    ADD(live_bytes, -size);
}

static inline void give(void *block, long size) {
    gave(size);
    free(block);
}

static inline void tell_truth(void) {
    say("truth {\"pid\":%d,\"ppid\":%d,\"allocations\":%ld,\"frees\":%ld,\"unmatched_frees\":%ld,"
        "\"allocated_bytes\":%ld,\"live_bytes\":%ld,\"live_blocks\":%ld}",
        getpid(), getppid(), truth.allocations, truth.frees, truth.unmatched_frees, truth.allocated_bytes,
        truth.live_bytes, truth.allocations - truth.frees);
}
