// Maps, splits, moves and protects ranges inside one reservation, moves the break, and tells what /proc then shows.
#include "counted.h"

#include <fcntl.h>
#include <sys/mman.h>

#define PAGES(count) ((count) * (long)getpagesize())
enum { ARENA_PAGES = 4096, RW = PROT_READ | PROT_WRITE, FIXED = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED };
static char *arena;

NOINLINE static void map_at(long page, long bytes, int protection) {
    CHECK(mmap(arena + PAGES(page), bytes, protection, FIXED, -1, 0) != MAP_FAILED);
}

NOINLINE static void move_to(long from, long pages, long to, long new_pages) {
    // It fails, and changes nothing, if the old range is not all one mapping.
    mremap(arena + PAGES(from), PAGES(pages), PAGES(new_pages), MREMAP_MAYMOVE | MREMAP_FIXED, arena + PAGES(to));
}

NOINLINE static void push_break(long bytes) {
    CHECK(sbrk(bytes) != (void *)-1);
}

NOINLINE static void *large_block(void) {
    return took(malloc(8 << 20), 8 << 20);
}

static long accessible_anonymous_bytes(void) {
    static char text[1 << 20];
    long length = 0, got, total = 0;
    int maps = open("/proc/self/maps", O_RDONLY);
    while ((got = read(maps, text + length, sizeof text - 1 - length)) > 0) length += got;
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        char *start, *end, permissions[5];
        long inode;
        CHECK(sscanf(line, "%p-%p %4s %*x %*s %ld", &start, &end, permissions, &inode) == 4);
        if (start < arena) start = arena;
        if (end > arena + PAGES(ARENA_PAGES)) end = arena + PAGES(ARENA_PAGES);
        if (start < end && inode == 0 && strncmp(permissions, "---", 3)) total += end - start;
    }
    return total;
}

int main(void) {
    static char below[1];
    int file = open("/proc/self/exe", O_RDONLY);
    unsigned seed = 7;
    free(malloc(1));
    say("ready"), await();

    // Far from where the kernel puts things, so that nothing else lands in the holes.
    arena = mmap((void *)(1l << 40), PAGES(ARENA_PAGES), PROT_NONE, FIXED, -1, 0);
    for (int step = 0; step < 3000; step++) {
        long page = rand_r(&seed) % (ARENA_PAGES - 100), pages = 1 + rand_r(&seed) % 40;
        char *at = arena + PAGES(page);
        switch (rand_r(&seed) % 8) {
        case 0: map_at(page, PAGES(pages) - 100, RW); break;
        case 1: map_at(page, PAGES(pages), PROT_NONE); break;
        case 2: CHECK(munmap(at, PAGES(pages) - 1) == 0); break;
        case 3: CHECK(munmap(at + 1, PAGES(pages)) != 0); break;
        case 4: CHECK(mmap(at, PAGES(pages), PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == at); break;
        case 5: map_at(page, PAGES(pages + 9), PROT_NONE), CHECK(mprotect(at + PAGES(2), PAGES(pages), RW) == 0); break;
        case 6: map_at(page, PAGES(pages + 9), RW), CHECK(mprotect(at + PAGES(2), PAGES(3), PROT_NONE) == 0); break;
        case 7: map_at(page, PAGES(pages + 2), RW), move_to(page + 1, pages, rand_r(&seed) % (ARENA_PAGES - 100), pages + 5);
        }
    }
    map_at(0, PAGES(10), RW);
    CHECK(madvise(arena, PAGES(10), MADV_DONTNEED) == 0 && madvise(below + 1, 1, MADV_DONTNEED) != 0);
    large_block();

    char *first = sbrk(0);
    push_break(100000), push_break(-30000), push_break(5000);
    say("truth {\"mapped\":%ld,\"first\":%ld,\"last\":%ld}", accessible_anonymous_bytes(), (long)first, (long)sbrk(0));
    await();
}
