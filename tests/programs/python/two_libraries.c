// Loads the two copies of libpython that it is given, starts those that the third argument names (`0`, `1`, `01`, or
// none), and has the last of them run the code that is the fourth.
#include <dlfcn.h>
#include <stdio.h>

int main(int count, char **words) {
    void *copies[2] = {dlopen(words[1], RTLD_NOW), dlopen(words[2], RTLD_NOW)};
    void *last = NULL;
    for (char *which = words[3]; *which; which++) {
        last = copies[*which - '0'];
        ((void (*)(void))dlsym(last, "Py_Initialize"))();
    }
    if (!last) {
        puts("ready");
        fflush(stdout);
        return getchar() != EOF;
    }
    return ((int (*)(const char *))dlsym(last, "PyRun_SimpleString"))(words[4]);
}
