// A program with Python inside it, under a name that gives nothing away.
#include <Python.h>

int main(int count, char **arguments) {
    return Py_BytesMain(count, arguments);
}
