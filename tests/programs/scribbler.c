// Scribbles over what alloctop reads, and mends it before using it again.
//
// As a program it damages its own heap anew for each line of input, which is a seed; 0 leaves the heap sound. As a
// library it damages the objects that Python hands it, and allocates meanwhile.
#include "counted.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>

enum { MOST_HITS = 40, BLOCKS = 2000, THREAD_HEAP_BYTES = 64 << 20 };
typedef struct { uintptr_t *start, words; } Area;
static struct { uintptr_t *place, was; } hits[MOST_HITS];
static int hit;

static uintptr_t *somewhere(Area *areas, int count, unsigned *seed) {
    Area area = areas[rand_r(seed) % count];
    return area.start + rand_r(seed) % area.words;
}

static void damage(Area *areas, int count, unsigned seed) {
    for (int wanted = 1 + rand_r(&seed) % (seed % 2 ? 4 : MOST_HITS); hit < wanted; hit++) {
        uintptr_t *place = somewhere(areas, count, &seed), bit = 1ul << rand_r(&seed) % 64;
        uintptr_t object = (uintptr_t)areas[rand_r(&seed) % count].start;
        uintptr_t values[] = {0, -1, bit, *place ^ bit, rand_r(&seed) % 300, object, *somewhere(areas, count, &seed)};
        hits[hit].place = place, hits[hit].was = *place;
        *place = values[rand_r(&seed) % (sizeof values / sizeof *values)];
    }
}

static void mend(void) {
    while (hit) hit--, *hits[hit].place = hits[hit].was;
}

void allocate_while_damaged(Area *areas, int count, int rounds) {
    for (int round = 0; round < rounds; round++) {
        damage(areas, count, round);
        free(malloc(777));
        mend();
    }
}

// Leaves blocks in use and in every kind of bin, and notes where their headers and their arena lie.
static void *fill_arena(void *where) {
    Area *areas = where;
    uintptr_t *blocks[BLOCKS];
    for (int index = 0; index < BLOCKS; index++) blocks[index] = malloc(index % 50 == 1 ? 3000 : 24 + index % 7 * 16);
    for (int index = 1; index < BLOCKS; index += 2) free(blocks[index]);
    areas[0] = (Area){blocks[0] - 2, 2000};
    areas[1] = (Area){blocks[BLOCKS - 2] - 2, 40};
    // The first block in a bin links back into the arena, whose `top` it takes for a chunk's header.
    uintptr_t *top = (uintptr_t *)blocks[1][0];
    areas[2] = (Area){top - 12, 16};
    areas[3] = (Area){top + 252, 11};
    areas[4] = (Area){(uintptr_t *)memset(malloc(1 << 20), 1, 1 << 20) - 2, 2};
    return NULL;
}

int main(void) {
    Area areas[11];
    pthread_t thread;
    pthread_create(&thread, NULL, fill_arena, areas), pthread_join(thread, NULL);
    fill_arena(areas + 5);
    areas[10] = (Area){(uintptr_t *)((uintptr_t)areas[0].start & -THREAD_HEAP_BYTES), 6};
    struct mallinfo sound = mallinfo();
    say("ready %d", sound.uordblks);
    char line[32] = "";
    while (read(0, line, sizeof line - 1) > 0) {
        mend();
        if (atoi(line)) damage(areas, 11, atoi(line));
        say("done");
    }
    _exit(0);
}
