"""Keeps memory in every way that a path can run, and answers questions about it.

`resolve PATH` follows a path with Python's own means, and checks each step against `gc.get_referrers`.
`empty PATH` empties what is there, and says what tracemalloc sees freed. That needs the argument `traced`.
"""
import asyncio
import collections
import contextvars
import dataclasses
import functools
import gc
import inspect
import json
import re
import sys
import threading
import tracemalloc
import types
import weakref
from queue import Queue

if sys.argv[1:] == ["traced"]:
    tracemalloc.start()

made = 0


def load():
    global made
    made += 1
    return [f"SECRET {made} {n} ".ljust(700 + 16 * made) for n in range(1000)]


class Plain:
    registry = load()

    def __init__(self):
        self.attribute = load()

    def method(self):
        pass


class Slotted:
    __slots__ = ("slot",)

    def __init__(self):
        self.slot = load()


@dataclasses.dataclass
class Hook:
    outputs: list


class Text(str):
    pass


class Table(dict):
    pass


def make_counter():
    seen = load()

    def count():
        return len(seen)

    return count


def collect(item, earlier=load(), *, keyword=load()):  # noqa: B008
    return earlier, keyword


@functools.lru_cache(maxsize=5000)
def cached(n):
    return f"SECRET {n}".ljust(1000)


def produce():
    buffer = load()
    yield len(buffer)


async def wait():
    context = load()
    await asyncio.sleep(0)
    return context


def fail():
    batch = load()
    raise ValueError(len(batch))


def work():
    chunk = load()
    per_thread.scratch = load()
    started.set()
    threading.Event().wait()
    return chunk


simple = load()
instance = Plain()
with_dict = Plain()
vars(with_dict)
slotted = Slotted()
trainer = types.SimpleNamespace(callbacks=[Hook(load()), Hook(load())])
text = Text("SECRET")
text.extra = load()
table = Table({f"SECRET key {n}": item for n, item in enumerate(load())})
queue = collections.deque(load(), maxlen=1234)
jobs = Queue(4321)
jobs.queue.extend(load())
queue.popleft()
members = set(load())
ordered = collections.OrderedDict(enumerate(load()))
by_key = collections.defaultdict(list, {"SECRET a": load(), "SECRET b": load()})
counter = make_counter()
for n in range(1000):
    cached(n)
partial = functools.partial(print, load())
bound = Plain().method
generator = produce()
next(generator)
coroutine = wait()
coroutine.send(None)
try:
    fail()
except ValueError as error:
    errors = [error]
variable = contextvars.ContextVar("SECRET")
context = contextvars.Context()
context.run(variable.set, load())
from_data = types.SimpleNamespace()
setattr(from_data, "SECRET_" + str(made), load())
weakly = weakref.ref(instance)
first_sharer = load()
second_sharer = list(first_sharer)
per_thread, started = threading.local(), threading.Event()
threading.Thread(target=work, daemon=True).start()
started.wait()


def local_of_thread(name):
    frames = [frame for top in sys._current_frames().values() for frame in outer(top)]
    return [frame for frame in frames if frame.f_code.co_name == name]


def outer(frame):
    while frame:
        yield frame
        frame = frame.f_back


def leads_to(owner, item, depth=4):
    """Through whatever dict, tuple, cell or frame lies between."""
    referrers = [it for it in gc.get_referrers(item) if it is not inspect.currentframe()]
    between = (dict, tuple, types.CellType, types.FrameType)
    return any(it is owner for it in referrers) or (
        depth > 0 and any(leads_to(owner, it, depth - 1) for it in referrers[:20] if isinstance(it, between))
    )


def frames_of(it):
    if isinstance(it, types.TracebackType):
        return [it.tb_frame] + (frames_of(it.tb_next) if it.tb_next else [])
    return [getattr(it, "gi_frame", None) or it.cr_frame]


def step(it, word):
    kind, _, name = word.rpartition(" ")
    if word == "[…]":
        return list(it.values() if isinstance(it, dict) else it)
    if word.startswith(" → "):
        return [frame for frame in frames_of(it) if frame.f_code.co_name == name[:-2]]
    if kind == " local":
        return [it.f_locals[name]]
    if kind == "() closure":
        return [inspect.getclosurevars(it).nonlocals[name]]
    if kind == "() default":
        return [inspect.signature(it).parameters[name].default]
    return [getattr(it, word[1:])]


def objects_at(path):
    words = re.findall(r"^\w+|\[…\]|\.\w+| → \w+\(\)| local \w+|\(\) (?:closure|default) \w+", path)
    found = local_of_thread(words[0]) if path.startswith(words[0] + "() local") else [globals()[words[0]]]
    for word in words[1:]:
        pairs = [(owner, item) for owner in found for item in step(owner, word)]
        # The collector cannot see into a running frame, and Python may make a frame object only when asked.
        checked = [(owner, item) for owner, item in pairs[:3] if types.FrameType not in (type(owner), type(item))]
        # Nor into the classes and functions that free-threaded 3.13 has made immortal.
        checked = [(owner, item) for owner, item in checked if gc.is_tracked(owner)]
        assert all(leads_to(owner, item) for owner, item in checked), word
        found = [item for _, item in pairs]
    return found


def resolve(path):
    found = objects_at(path)
    lengths = [len(it) for it in found if hasattr(it, "__len__")]
    return {"type": type(found[0]).__name__, "count": len(found), "length": sum(lengths) if lengths else None}


def empty(path):
    found = objects_at(path)
    before = tracemalloc.get_traced_memory()[0]
    for it in found:
        it.cache_clear() if it is cached else it.clear()
    # Without the GIL, another thread's objects wait for that thread or for a collection.
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        gc.collect()
    return before - tracemalloc.get_traced_memory()[0]


print("ready", flush=True)
for line in sys.stdin:
    command, path = line.rstrip("\n").split(" ", 1)
    print("answer", json.dumps({"resolve": resolve, "empty": empty}[command](path)), flush=True)
