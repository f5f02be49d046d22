// huge GIB chunks|arrays|mapping: fills that much memory in that way, and then leaks 20 MiB a minute beside some churn.
#include "counted.h"

#include <sys/mman.h>

static void *volatile sink;

static void *filled(size_t size) { return sink = memset(malloc(size), 1, size); }

NOINLINE static void leak(void) { sink = memset(malloc(3500), 1, 3500); }

int main(int count, char **arguments) {
    size_t bytes = (size_t)atoi(arguments[1]) << 30;
    unsigned seed = 1;
    if (arguments[2][0] == 'm') memset(mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes);
    for (size_t taken = 0, size; arguments[2][0] != 'm' && taken < bytes; taken += size)
        filled(size = arguments[2][0] == 'a' ? 48 << 20 : 16 + rand_r(&seed) % 2000);
    for (say("ready");; usleep(10000)) {
        leak();
        for (int turn = 0; turn < 1000; turn++) free(filled(16 + rand_r(&seed) % 2000));
    }
}
