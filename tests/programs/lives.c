// A process whose life takes one of several turns after `ready` and a line of input.
#include "counted.h"

#include <linux/sched.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static char *self;

NOINLINE static void *exec_again(void *unused) {
    execl(self, self, "after", NULL);
    return unused;
}

// Whether the first instructions of malloc in this process are those in the file.
static int malloc_is_untouched(const unsigned char *original) {
    return memcmp((void *)malloc, original, 32) == 0;
}

int main(int count, char **arguments) {
    const char *turn = arguments[count - 1];
    unsigned char original[32];
    pthread_t thread;
    self = arguments[0];
    memcpy(original, (void *)malloc, sizeof original);
    if (!strcmp(turn, "after")) {
        say("executed"), await();
        took(malloc(333), 333);
        return tell_truth(), await(), 0;
    }
    say("ready"), await();
    took(malloc(10000), 10000);

    if (!strcmp(turn, "exec")) exec_again(NULL);
    if (!strcmp(turn, "exec in a thread")) pthread_create(&thread, NULL, exec_again, NULL), pause();
    if (!strcmp(turn, "unfollowed")) {
        CHECK(!malloc_is_untouched(original));
        if (fork() == 0) {
            while (!malloc_is_untouched(original)) free(malloc(1)), usleep(1000);
            say("clean"), _exit(0);
        }
        wait(NULL);
    }
    // In a pid namespace of its own, a process may choose its child's pid.
    for (int twin = 1; twin <= 2 && !strcmp(turn, "twins"); twin++) {
        pid_t wanted = 5000;
        struct clone_args how = {.exit_signal = SIGCHLD, .set_tid = (unsigned long)&wanted, .set_tid_size = 1};
        if (syscall(SYS_clone3, &how, sizeof how) == 0) took(malloc(twin * 100), twin * 100), _exit(0);
        int status;
        CHECK(wait(&status) == wanted && status == 0);
    }
    say("done"), await();
}
