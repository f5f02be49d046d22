// Allocates in a function whose name or debug information costs a parser dearly. NAME is the function's symbol, and
// with NESTED it has calls inlined that deep.
#include <stdio.h>
#include <stdlib.h>

#define TEXT(words) #words
#define EXPANDED(words) TEXT(words)

void *volatile kept;

void entangled(void) __asm__(EXPANDED(NAME));
__attribute__((noinline)) void entangled(void) { kept = malloc(4321); }

#ifdef NESTED
// One unit and one function, each with a start and a length, and then the inlined calls, each inside the last.
__asm__(".pushsection .debug_abbrev\n"
        ".byte 1, 0x11, 1, 0x11, 1, 0x12, 6, 0, 0\n"
        ".byte 2, 0x2e, 1, 0x11, 1, 0x12, 6, 0, 0\n"
        ".byte 3, 0x1d, 1, 0, 0, 0\n"
        ".section .debug_info\n"
        ".long 2f - 1f\n"
        "1: .short 4; .long 0; .byte 8\n"
        ".byte 1; .quad " EXPANDED(NAME) "; .long 64\n"
        ".byte 2; .quad " EXPANDED(NAME) "; .long 64\n"
        ".fill " EXPANDED(NESTED) ", 1, 3\n"
        ".fill " EXPANDED(NESTED) " + 2, 1, 0\n"
        "2: .popsection");
#endif

int main(void) {
    puts("ready"), fflush(stdout);
    char line[16];
    if (!fgets(line, sizeof line, stdin)) return 1;
    entangled();
    puts("done"), fflush(stdout);
    return !fgets(line, sizeof line, stdin);
}
