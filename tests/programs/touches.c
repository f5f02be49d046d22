// Makes pages resident in several ways, slowly enough for any budget, and tells what the kernel counted.
#include "counted.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

enum { BYTES = 32 << 20, PAGE = 4096 };

static char *region(int advice) {
    char *start = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(start, BYTES, advice);
    return start;
}

static long status_bytes(const char *file, const char *field) {
    char text[4096] = "";
    int descriptor = open(file, O_RDONLY);
    CHECK(read(descriptor, text, sizeof text - 1) > 0), close(descriptor);
    return atol(strstr(text, field) + strlen(field)) << 10;
}

#define WRITER(name, step) \
    NOINLINE static void name(volatile char *start) { \
        for (long offset = 0; offset < BYTES; offset += (step)) start[offset] = __LINE__; \
    }
WRITER(first_touch, PAGE)
WRITER(one_byte_of_each_huge_page, 2 << 20)
WRITER(write_after_reading_zeros, PAGE)
WRITER(write_to_inherited, PAGE)
WRITER(write_after_the_child_has_gone, PAGE)

NOINLINE static void read_into_inherited(char *start) {
    CHECK(read(open("/dev/zero", O_RDONLY), start, BYTES) == BYTES);
    __asm__ volatile("");
}

int main(void) {
    char *fresh = region(MADV_NOHUGEPAGE), *zeros = region(MADV_NOHUGEPAGE), *huge = region(MADV_HUGEPAGE);
    say("ready"), await();
    first_touch(fresh);
    long before = status_bytes("/proc/self/status", "RssAnon:");
    one_byte_of_each_huge_page(huge);
    long by_huge = status_bytes("/proc/self/status", "RssAnon:") - before;
    for (long offset = 0; offset < BYTES; offset += PAGE) CHECK(((volatile char *)zeros)[offset] == 0);
    write_after_reading_zeros(zeros);
    if (fork() == 0) write_to_inherited(fresh), read_into_inherited(zeros), _exit(0);
    wait(NULL);
    write_after_the_child_has_gone(fresh);
    say("truth {\"bytes\":%d,\"huge\":%ld}", BYTES, by_huge), await();
}
