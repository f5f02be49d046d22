"""Short-lived strings are the first to need each new page, and another line keeps strings of their size in it."""
import argparse
import os
import time

parser = argparse.ArgumentParser()
parser.add_argument("--seconds", type=float, default=150)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
seen: list[str] = []


def describe(n: int) -> int:
    return len(f"{n:0200}")  # innocent


print(f"ready pid={os.getpid()}", flush=True)
for step in range(int(args.seconds * 20)):
    for n in range(step * 200, (step + 1) * 200):
        describe(n)
        if not args.fixed:
            seen.append(f"{n:0200x}")  # culprit, holder
    time.sleep(0.05)
