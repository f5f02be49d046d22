"""The twin of ../bounded_queue.c, with the same arguments. Its leak is always held, and it frees no block first."""
import collections
import random
import sys
import time

RANDOM, BATCHES = 1, 2
STEPS_A_SECOND, BATCH_STEPS = 100, 20
size, spread, eviction, length, pace, leak, period, _, fills_itself, churn, seconds = map(int, sys.argv[1:])
recent = collections.deque(maxlen=length)
table = {}
kept = []


def remember(block):
    if eviction == RANDOM:
        table[len(table) if len(table) < length else random.randrange(length)] = block
    else:
        recent.append(block)


def main():
    for index in range(0 if fills_itself else length):
        remember(b"q" * (size + index % spread))
    print("ready", flush=True)
    start = time.monotonic()
    for step in range(seconds * STEPS_A_SECOND):
        for index in range(churn // 10):
            _ = b"c" * (size + index % 2)
        due = pace if eviction != BATCHES else 0 if step % BATCH_STEPS else BATCH_STEPS * pace
        for index in range(length if fills_itself and not step else due):
            remember(b"q" * (size + index % spread))
        for index in range(leak * period if step % period == period // 2 else 0):
            block = b"f" * (size + index % spread)  # culprit
            kept.append(block)  # culprit
        time.sleep(max(0, start + (step + 1) / STEPS_A_SECOND - time.monotonic()))


main()
