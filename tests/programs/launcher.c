// Becomes the command in its arguments after a line of input. Static and stripped, it is like a container's runtime.
#include "counted.h"

int main(int count, char **arguments) {
    say("waiting");
    await();
    CHECK(count > 1 && execv(arguments[1], arguments + 1) == 0);
}
