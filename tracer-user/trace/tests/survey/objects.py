"""Fills Python's arenas and malloc with known amounts, and says what the interpreter itself counts."""

import os
import re
import sys
import tempfile


def pool_bytes():
    with tempfile.TemporaryFile("w+") as capture:
        stderr = os.dup(2)
        os.dup2(capture.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        capture.seek(0)
        text = capture.read()
    labels = ["allocated blocks", "available blocks", "pool headers", "quantization"]
    return sum(int(re.search(label + r"\s*=\s*([\d,]+)", text)[1].replace(",", "")) for label in labels)


small = [str(number) * 3 for number in range(1_000_000)]
large = [bytes([number]) * (1 << 20) for number in range(48)]
print("ready", pool_bytes(), flush=True)
sys.stdin.readline()
if os.fork() == 0:
    # Reference counts dirty the pages of half of the strings.
    for index in range(len(small) // 2):
        small[index]
    print("child", os.getpid(), flush=True)
sys.stdin.read()
