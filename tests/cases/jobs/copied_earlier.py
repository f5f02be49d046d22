"""Forked workers have read every record before anyone attaches, and so each has its own copy."""
import multiprocessing
import time

from job import BALLAST, FIXED, steps

fork = multiprocessing.get_context("fork")
have_read = fork.Barrier(4)


def work() -> None:
    if not FIXED:
        sum(record["id"] + len(record["text"]) for record in BALLAST)  # culprit
    have_read.wait()
    time.sleep(3600)


for _ in range(3):
    fork.Process(target=work, daemon=True).start()
have_read.wait()
for n in steps(0.1):
    pass
