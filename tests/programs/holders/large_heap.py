"""A heap of about 1 GiB and 10 million objects for each unit of its argument.

For each line of input it says how long its ticking thread had to wait since the last.
"""
import sys
import threading
import time


class Record:
    def __init__(self, n):
        self.name = f"record number {n:032}"
        self.score = n * 0.5
        self.tags = [f"tag {n:090}"]


def tick():
    global longest
    while True:
        before = time.monotonic()
        time.sleep(0.001)
        longest = max(longest, time.monotonic() - before)


longest = 0.0
count = int(float(sys.argv[1]) * 1_000_000)
records = [Record(n) for n in range(count)]
lookup = {f"key {n:064}": (n + 1000, bytes(300) + b"x") for n in range(count)}
threading.Thread(target=tick, daemon=True).start()
print("ready", flush=True)
for _ in sys.stdin:
    print("pause", longest * 1000, flush=True)
    longest = 0.0
