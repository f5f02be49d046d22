// A 32-bit program that needs no 32-bit C library. It maps and fills memory after a line of input.

static int call(int number, int first, int second, int third) {
    asm volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

enum { EXIT = 1, READ = 3, WRITE = 4, BRK = 45, OLD_MMAP = 90, BYTES = 1 << 20 };

// A tracer that took these for 64-bit ones would put its probes on them.
void *malloc(unsigned size) { return (void *)(call(BRK, call(BRK, 0, 0, 0) + size, 0, 0) - size); }
void free(void *block) {}
void __libc_start_main(void) {}

void _start(void) {
    char line[8];
    call(WRITE, 1, (int)"ready\n", 6), call(READ, 0, (int)line, sizeof line);
    int mapping[] = {0, BYTES, 3, 0x22, -1, 0}, total = 0;
    volatile char *mapped = (char *)call(OLD_MMAP, (int)mapping, 0, 0), *block = malloc(BYTES);
    for (int at = 0; at < BYTES; at++) mapped[at] = 1, block[at] = 2;
    for (int at = 0; at < BYTES; at++) total += mapped[at] + block[at];
    if (total == 3 * BYTES) call(WRITE, 1, (int)"right\n", 6);
    call(EXIT, 0, 0, 0);
}
