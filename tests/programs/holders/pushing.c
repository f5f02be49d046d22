// Pushes onto a list all the time, so that its head is always newer than any census.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node {
    struct node *next;
    char data[992];
};

struct node *volatile head;

static void push(void) {
    struct node *node = memset(malloc(sizeof *node), 1, sizeof *node);
    node->next = head;
    head = node;
}

int main(void) {
    for (int index = 0; index < 50000; index++) push();
    puts("ready"), fflush(stdout);
    // Its nodes also come to lie inside blocks that the census saw.
    for (void *passing[64] = {0};; usleep(1000)) {
        void **slot = &passing[rand() % 64];
        free(*slot), push();
        *slot = calloc(1, 2000 + rand() % 8000);
    }
}
