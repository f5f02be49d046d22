"""Three forked workers that each touch one inherited list and make one of their own."""
import os
import sys

touched = [f"{n:0200}" for n in range(40_000)]
untouched = [bytes(100_000) + b"u" for _ in range(200)]
done, told = os.pipe()
pids = []
for _ in range(3):
    pids.append(os.fork())
    if pids[-1] == 0:
        sum(map(len, touched))
        own = [bytes(100_000) + b"o" for _ in range(100)]
        os.write(told, b"x")
        sys.stdin.read()
        os._exit(0)
    os.read(done, 1)
print("ready", *pids, flush=True)
sys.stdin.read()
