// Holds blocks from each kind of root, and loses some in three ways. It says what it asked for, and waits for a line.
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace store {
struct Entry {
    virtual ~Entry() = default;
    std::string text = std::string(2000, 'e');
};
std::map<int, std::unique_ptr<Entry>> entries;
}  // namespace store

struct Link {
    Link *next;
    char data[1000];
};

std::list<std::vector<char>> queue;
static char *interior[500];
thread_local std::vector<std::string> scratch;
static sem_t started;

static void *written(size_t size) { return memset(malloc(size), 1, size); }

static void *work(void *stale) {
    scratch.resize(700, std::string(2000, 's'));
    void *volatile own = written(3000000);
    // As when a number has overwritten half of an old pointer on the main thread's stack.
    *(char **)stale = (char *)own + 1234567;
    sem_post(&started);
    pause();
    return own;
}

static void *lose(void *) {
    for (int index = 0; index < 300; index++) written(3000);
    Link *head = nullptr;
    for (int index = 0; index < 200; index++) head = new Link{head, {}};
    // What is freed still has its pointers, and the small one stays in the thread's cache.
    for (size_t count : {20, 2000}) {
        void **table = (void **)malloc(count * sizeof(void *));
        for (size_t index = 0; index < count; index++) table[index] = written(200);
        free(table);
    }
    return nullptr;
}

int main() {
    pthread_t thread;
    sem_init(&started, 0, 0);
    char *stale;
    pthread_create(&thread, nullptr, work, &stale);
    sem_wait(&started);
    // On a stack of its own, so that no stale copy of a pointer is left.
    pthread_attr_t attributes;
    void *stack = malloc(1 << 20);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, 1 << 20);
    pthread_create(&thread, &attributes, lose, nullptr);
    pthread_join(thread, nullptr);
    free(stack);

    for (int index = 0; index < 1000; index++) store::entries[index] = std::make_unique<store::Entry>();
    queue.resize(2000, std::vector<char>(2000, 'q'));
    for (char *&pointer : interior) pointer = (char *)written(2000) + 1000;
    void *volatile local = written(5000000);
    void *cached[50];
    for (size_t index = 0; index < 50; index++) cached[index] = written(24 + index / 5 * 16);
    for (void *&block : cached) free(block), block = nullptr;
    puts("ready");
    fflush(stdout);
    getchar();
    exit(local == nullptr);
}
