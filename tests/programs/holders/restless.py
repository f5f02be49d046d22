"""Its threads make and drop containers as fast as they can, beside one that stays and a small loss.

A line makes it exit or exec.
"""
import ctypes
import os
import sys
import threading


class Node:
    def __init__(self, n):
        self.items = [str(n) * 50 for _ in range(200)]


def churn():
    n = 0
    while True:
        n += 1
        passing = {key: Node(key) for key in range(n % 50)}
        shuffled.append(shuffled.pop(0))
        state["passing"] = list(passing.values())
        # A small table takes the place of a large block.
        len(bytearray(3_000_000))
        small["table"] = set(range(100))


def produce():
    kept = [bytes(1000) + b"k" for _ in range(5000)]
    made.set()
    while True:
        yield sum(map(len, kept))


def consume():
    """Only its loop holds the generator, which runs half of the time."""
    for _ in enumerate(produce()):
        sum(range(5000))


lasting = [bytes(1000) + b"l" for _ in range(20_000)]
for n in range(200):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(700) + b"m"))
shuffled = [Node(n) for n in range(100)]
state, small = {}, {}
for _ in range(3):
    threading.Thread(target=churn, daemon=True).start()
made = threading.Event()
threading.Thread(target=consume, daemon=True).start()
made.wait()
print("ready", flush=True)
if sys.stdin.readline() == "exec\n":
    os.execv("/bin/sleep", ["sleep", "600"])
os._exit(0)
