// Makes children in every way. With `wait`, each says `born` and waits for SIGUSR1 before it allocates.
// Every process keeps one block of a size of its own, at what is the same address in all the forked ones.
#include "counted.h"

#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

extern char **environ;
static char *self, *pace;
static void *inherited;

static void await_signal(const char *role) {
    sigset_t wanted;
    int number;
    sigemptyset(&wanted), sigaddset(&wanted, SIGUSR1);
    say("born %d %s", getpid(), role);
    sigwait(&wanted, &number);
}

NOINLINE static void work(const char *role) {
    memset(&truth, 0, sizeof truth);
    if (!strcmp(pace, "wait")) await_signal(role);
    took(malloc(900 + strlen(role)), 900 + strlen(role));
    for (int round = 0; round < 100; round++) give(took(malloc(64), 64), 64);
    if (inherited) free(inherited), ADD(unmatched_frees, 1);
    tell_truth();
}

static void *fork_worker(void *role) {
    if (fork() == 0) work(role), _exit(7);
    return NULL;
}

static void *exec_worker(void *role) {
    execl(self, self, pace, role, NULL);
    _exit(97);
}

int main(int count, char **arguments) {
    sigset_t blocked;
    pthread_t thread;
    pid_t child;
    self = arguments[0], pace = arguments[1];
    if (count == 3) return work(arguments[2]), 7;
    sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1), sigprocmask(SIG_BLOCK, &blocked, NULL);
    inherited = malloc(5000);

    if (!strcmp(pace, "wait") && fork() == 0) {
        fork_worker("older grandchild");
        work("older child"), _exit(7);
    }
    say("ready"), await();
    fork_worker("fork");
    pthread_create(&thread, NULL, fork_worker, "fork in a thread"), pthread_join(thread, NULL);
    if (vfork() == 0) exec_worker("vfork and exec");
    posix_spawn(&child, self, NULL, NULL, (char *[]){self, pace, "posix_spawn", NULL}, environ);
    if (fork() == 0) fork_worker("orphan"), _exit(0);
    while (wait(NULL) > 0) {}
    say("done"), await();
}
