// A library that is loaded after attach. -DNAME gives its inner function a name.
#include <stdlib.h>

__attribute__((noinline)) void *NAME(long size) {
    void *volatile block = malloc(size);
    return block;
}

void *enter(long size) {
    void *volatile block = NAME(size);
    return block;
}
