"""Short-lived blocks are the first to need each new page of the heap, and another line keeps blocks of their size."""
import argparse
import os
import time

parser = argparse.ArgumentParser()
parser.add_argument("--seconds", type=float, default=150)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
seen: list[bytes] = []


def describe(n: int) -> int:
    return len(b"x" * (3000 + n % 2))  # innocent


print(f"ready pid={os.getpid()}", flush=True)
for step in range(int(args.seconds * 20)):
    for n in range(step * 20, (step + 1) * 20):
        describe(n)
        if not args.fixed:
            seen.append(b"y" * (3000 + n % 2))  # culprit, holder
    time.sleep(0.05)
