"""A heap of about 1 GiB and 10 million objects for each unit of its argument."""
import sys


class Record:
    def __init__(self, n):
        self.name = f"record number {n:032}"
        self.score = n * 0.5
        self.tags = [f"tag {n:090}"]


count = int(float(sys.argv[1]) * 1_000_000)
records = [Record(n) for n in range(count)]
lookup = {f"key {n:064}": (n + 1000, bytes(300) + b"x") for n in range(count)}
print("ready", flush=True)
sys.stdin.read()
