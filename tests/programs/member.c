// Obeys each line of input and answers `did`: `keep` three blocks, `grow` by 4 MiB a second from now on, `fork` a
// child that takes over the input, `join FILE` by writing its pid there, or `tell` its own counts.
#include "counted.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

NOINLINE static void keep(long size) { memset(took(malloc(size), size), 1, size); }

static void join(const char *path) {
    int file = open(path, O_WRONLY);
    CHECK(file >= 0 && write(file, "0", 1) == 1);
    close(file);
}

int main(void) {
    say("ready");
    char line[512];
    for (int grows = 0;;) {
        if (grows && !poll(&(struct pollfd){0, POLLIN}, 1, 25)) {
            keep(100 << 10);
            continue;
        }
        int length = 0;
        while (read(0, &line[length], 1) == 1 && line[length] != '\n') length++;
        line[length] = 0;
        if (!length) return 0;
        if (!strcmp(line, "keep")) keep(10), keep(200), keep(3000);
        if (!strcmp(line, "grow")) grows = 1;
        if (!strcmp(line, "tell")) tell_truth();
        if (!strncmp(line, "join ", 5)) join(line + 5);
        if (!strcmp(line, "fork") && fork()) return wait(NULL), 0;
        if (!strcmp(line, "fork")) memset(&truth, 0, sizeof truth);
        say("did %d", getpid());
    }
}
