"""Loses strings and leaves garbage, and says how much of each."""
import ctypes
import gc
import json
import sys


class Solver:
    def __init__(self, field):
        self.field = field


class Field:
    def __init__(self):
        self.values = bytearray(b"v") * 200_000
        self.solver = Solver(self)


class Tree:
    """More objects refer to it than a byte can count."""

    def __init__(self):
        self.leaves = [Leaf(self) for _ in range(400)]
        self.values = bytearray(b"v") * 300_000


class Leaf:
    __slots__ = ("tree",)

    def __init__(self, tree):
        self.tree = tree


def recurse():
    data = bytearray(b"d") * 50_000

    def again():
        return again, data


def lose(n):
    texts = [f"{n:08}" * 500, f"{n:08}" * 4]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(texts))
    return sum(map(sys.getsizeof, [texts, *texts]))


gc.collect()
gc.disable()
lost = sum(lose(n) for n in range(2000))
for _ in range(50):
    Field()
    Tree()
    recurse()
print("ready", json.dumps({"lost": lost}), flush=True)
sys.stdin.readline()
gc.set_debug(gc.DEBUG_SAVEALL)
gc.collect()
print("garbage", json.dumps({kind.__name__: sum(type(it) is kind for it in gc.garbage) for kind in (Field, Tree)}), flush=True)
