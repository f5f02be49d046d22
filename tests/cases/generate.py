"""`generate.py SEED FILE` writes a job that needs only the standard library, and prints the right answer as JSON.

The seed picks the job's cause of growth or its healthy look-alike, its holder, pace, block size, churn, size and
processes. The job prints `ready pid=N` once it has warmed up, and runs until it is killed.
"""
import json
import random
import sys
import textwrap

MIB = 1 << 20
SICK = ["leak"] * 7 + ["lost"] * 2 + ["backlog"] * 2 + ["view", "threads", "cycles", "huge_pages", "abandoned", "copied"]
HEALTHY = ["flat", "bounded", "cleared", "filling", "warmed", "drained", "short_threads"]
NAMES = ["history", "samples", "records", "results", "events", "features", "metrics", "replies"]

# Each has its declaration, the statement that adds `item`, and the path that leads to it.
HOLDERS = [
    ("NAME = []", "NAME.append(item)", "NAME"),
    ("NAME = {}", "NAME[next(serial)] = item", "NAME"),
    ("NAME = collections.deque()", "NAME.append(item)", "NAME"),
    ("app = types.SimpleNamespace(store=types.SimpleNamespace(NAME=[]))", "app.store.NAME.append(item)", "app.store.NAME"),
    ("class Model:\n    NAME = []", "Model.NAME.append(item)", "Model.NAME"),
    ("NAME = collections.defaultdict(list)", "NAME[next(serial) % 5].append(item)", "NAME"),
    ("def add(item, NAME=[]):\n    NAME.append(item)", "add(item)", "add() default NAME"),
    ("def make():\n    NAME = []\n    return lambda item: NAME.append(item)\nadd = make()", "add(item)", "add() closure NAME"),
]

CHURN = {
    "none": "pass",
    "json": "json.loads(json.dumps(ballast[tick % 50 * 200:][:200]))",
    "queue": "for _ in range(20):\n    recent.append(b'q' * SIZE + b'.')",
    "sawtooth": "scratch.append(b's' * (300_000 + tick))\nif tick % TOOTH == 0:\n    scratch.clear()",
    "buffers": "len(b'b' * random.randrange(1, 40 << 20) if tick % 8 == 0 else b'')",
}

FRAME = """\
import collections, ctypes, functools, gc, itertools, json, mmap, multiprocessing, os, queue, random, threading, time, types

SIZE, TOOTH = {size}, {tooth}
ballast = [{{"id": n, "text": f"row {{n}}"}} for n in range({objects})]
weights = [bytes([n % 251]) * (4 << 20) for n in range({blocks})]
recent, scratch, serial = collections.deque(maxlen=max(8, min(2000, (30 << 20) // SIZE))), [], itertools.count()
{declaration}


def work():
{work}


def churn(tick):
{churn}


def run():
    owed, due, last = 0.0, 0.0, time.monotonic()
    for tick in itertools.count():
        churn(tick)
        now = time.monotonic()
        owed, last = owed + (now - last) * {per_second}, now
        if now >= due:
            due = now + {pause}
            while owed >= 1:
                owed -= 1
                work()
        time.sleep(0.05)


def epochs():
    while True:
        worker = fork.Process(target=lambda: (sum(len(row["text"]) for row in ballast), time.sleep({epoch})))
        worker.start()
        worker.join()


fork = multiprocessing.get_context("fork")
{layout}
"""

LAYOUTS = {
    "main": "threading.Timer(3, lambda: print(f'ready pid={os.getpid()}', flush=True)).start()\nrun()",
    "thread": "threading.Thread(target=run).start()\n{ready}",
    "workers": "for _ in range(2):\n    fork.Process(target=run).start()\n{ready}",
    "epochs": "threading.Thread(target=run).start()\nthreading.Thread(target=epochs).start()\n{ready}",
}
READY = "time.sleep(3)\nprint(f'ready pid={os.getpid()}', flush=True)\nthreading.Event().wait()"


def behaviour(kind, rng, size):
    """The declaration, the work that takes `size` bytes, and the answer."""
    name = rng.choice(NAMES)
    declaration, keep, path = (text.replace("NAME", name) for text in rng.choice(HOLDERS))
    make = rng.choice(["b'x' * SIZE + b'.'", "bytearray(b'x') * SIZE", "str(next(serial)).rjust(SIZE)"])
    item, leak = f"item = {make}  # right\n", {"cause": "leak", "holder": path}
    consumer = f"{name} = queue.Queue()\ndef consume():\n    while True:\n        {name}.get()\n        time.sleep(PAUSE)\n"
    started = "started = []\n", "if not started:\n    started.append(threading.Thread(target=consume).start())\n"
    match kind:
        case "leak":
            return declaration, f"{item}{keep}  # right", leak
        case "lost" if rng.random() < 0.5:
            return "", item + "ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))  # right", {"cause": "leak", "lost": True}
        case "lost":
            declaration = "libc = ctypes.CDLL(None)\nlibc.malloc.restype = ctypes.c_void_p"
            return declaration, "ctypes.memset(libc.malloc(SIZE), 1, SIZE)  # right", {"cause": "leak", "lost": True}
        case "backlog" | "drained":
            declaration = started[0] + consumer.replace("PAUSE", "30" if kind == "backlog" else "0")
            return declaration, f"{started[1]}{item}{name}.put(item)  # right", {"cause": "leak", "holder": name}
        case "view":
            return declaration, f"item = memoryview(b'x' * SIZE + b'.')[:8]  # right\n{keep}  # right", leak
        case "threads" | "short_threads":
            wait = "threading.Event().wait()" if kind == "threads" else "time.sleep(0.3)"
            declaration = f"def serve():\n    {name} = {make}  # right\n    {wait}"
            return declaration, "threading.Thread(target=serve).start()  # right", {"cause": "leak", "holder": "serve()"}
        case "cycles":
            declaration = f"gc.disable()\nclass Node:\n    def __init__(self):\n        self.data = {make}  # right\n        self.me = self"
            return declaration, "Node()  # right", {"cause": "gc_cycles", "holder": "Node.me"}
        case "huge_pages":
            declaration = "table = mmap.mmap(-1, 8 << 30, flags=mmap.MAP_PRIVATE)\ntable.madvise(mmap.MADV_HUGEPAGE)"
            return declaration, "table[next(serial) << 21] = 1  # right", {"cause": "huge_pages"}
        case "abandoned":
            declaration = "def store():\n    with open(f'/dev/shm/job_{os.getpgid(0)}_{os.getpid()}', 'wb') as file:\n        file.write(b'x' * SIZE)"
            return declaration, "worker = fork.Process(target=store)\nworker.start()\nworker.join()", {"cause": "shared_memory"}
        case "copied":
            declaration = f"{name} = [b'x' * SIZE + b'.' for _ in range(100_000)]"
            return declaration, f"len({name}[next(serial) % 100_000])  # right", {"cause": "copy_on_write"}
        case "bounded":
            return f"{name} = collections.deque(({make} for _ in range(50)), maxlen=50)", f"{item}{name}.append(item)", {}
        case "cleared":
            declaration = f"{name}, cleared = [], [0.0]"
            clear = f"if time.monotonic() > cleared[0] + {rng.randint(3, 15)}:\n    cleared[0] = time.monotonic()\n    {name}.clear()\n"
            return declaration, f"{clear}{item}{name}.append(item)", {}
        case "filling":
            declaration = f"@functools.lru_cache(maxsize={900 * MIB // size})\ndef lookup(key):\n    return {make}"
            return declaration, "lookup(next(serial))", {}
        case "warmed":
            return f"{name}, began = [], time.monotonic()", f"if time.monotonic() < began + {rng.randint(8, 20)}:\n    {name}.append({make})", {}
    return "", f"len({make})", {}


def generate(seed):
    rng = random.Random(seed)
    kind = rng.choice(SICK) if rng.random() < 0.68 else rng.choice(HEALTHY)
    mib_a_minute, size = rng.choice([2, 4, 10, 30, 100]), rng.choice([200, 3000, 40_000, 600_000])
    pace, churn, layout = rng.choice(["smooth", "smooth", "steps", "bursts"]), rng.choice([*CHURN]), rng.choice([*LAYOUTS])
    if kind in ("threads", "short_threads", "abandoned"):
        size, mib_a_minute = 600_000, max(mib_a_minute, 10)
    elif kind == "huge_pages":
        size, mib_a_minute = 2 * MIB, max(mib_a_minute, 30)
    elif kind == "copied":
        size, mib_a_minute, layout = 2000, max(mib_a_minute, 30), "workers"
    elif kind == "view":
        size = max(size, 40_000)
    if kind in ("abandoned", "threads", "short_threads", "backlog", "drained") and layout == "epochs":
        layout = "main"  # A fork among threads may deadlock.
    declaration, work, answer = behaviour(kind, rng, size)
    source = FRAME.format(
        size=size,
        tooth=rng.randint(60, 300),
        objects=rng.choice([10_000, 50_000, 200_000]),
        blocks=rng.choice([2, 25, 250]),
        declaration=declaration,
        work=textwrap.indent(work, "    "),
        churn=textwrap.indent(CHURN[churn], "    "),
        per_second=mib_a_minute * MIB / 60 / size,
        pause={"smooth": "0", "steps": rng.randint(6, 20), "bursts": "random.expovariate(1 / 5)"}[pace],
        epoch=rng.randint(2, 9),
        layout=LAYOUTS[layout].replace("{ready}", READY),
    )
    right = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# right")]
    about = f"{kind}, {mib_a_minute} MiB/min, {pace}, blocks of {size} B, churn: {churn}, {layout}"
    return source.replace("  # right", ""), {"about": about, **({**answer, "lines": right} if kind in SICK else {})}


if __name__ == "__main__":
    source, answer = generate(int(sys.argv[1]))
    with open(sys.argv[2], "w") as file:
        file.write(source)
    print(json.dumps(answer))
