// Catches every signal and appends a line for it to the file `heard`: its number, and the value if one was queued.
// SIGRTMAX - 1 makes it allocate and exit with 7. Each argument is a word that changes what it does:
//   stops   SIGTSTP stops it
//   leads   it makes itself the leader of a process group
//   reads   it appends what comes on stdin to the file too
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int heard;
static volatile sig_atomic_t is_done;
void *volatile kept;

static void note(int signal, siginfo_t *info, void *context) {
    char line[32];
    int value = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    if (signal == SIGRTMAX - 1) is_done = 1;
    else write(heard, line, snprintf(line, sizeof line, value ? "%d %d\n" : "%d\n", signal, value));
}

__attribute__((noinline)) void after_the_signals(void) { kept = malloc(7654321); }

int main(int count, char **words) {
    int reads = 0;
    struct sigaction action = {.sa_sigaction = note, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigset_t none, last;
    heard = open("heard", O_WRONLY | O_CREAT | O_APPEND, 0644);
    sigemptyset(&none);
    sigemptyset(&last);
    sigaddset(&last, SIGRTMAX - 1);
    sigprocmask(SIG_SETMASK, &last, NULL);
    sigfillset(&action.sa_mask);
    for (int signal = 1; signal <= SIGRTMAX; signal++) sigaction(signal, &action, NULL);
    for (int word = 1; word < count; word++) {
        if (!strcmp(words[word], "stops")) signal(SIGTSTP, SIG_DFL), signal(SIGTTIN, SIG_DFL);
        if (!strcmp(words[word], "leads")) setpgid(0, 0);
        reads |= !strcmp(words[word], "reads");
    }
    dprintf(heard, "%d %d\n", getpid(), getppid());
    if (reads) {
        char line[64];
        write(heard, line, read(0, line, sizeof line));
    }
    while (!is_done) sigsuspend(&none);
    after_the_signals();
    return 7;
}
