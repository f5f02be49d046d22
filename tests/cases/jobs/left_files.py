"""Each short-lived worker puts its result into /dev/shm, and nobody removes it."""
import multiprocessing
import os

from job import FIXED, steps

PREFIX = f"/dev/shm/job_{os.getpid()}_"


def work(name: str) -> None:
    with open(name, "wb") as file:  # culprit
        file.write(b"r" * 500_000)


made: list[str] = []
try:
    for n in steps(0.5):
        made.append(f"{PREFIX}{n}")
        worker = multiprocessing.get_context("fork").Process(target=work, args=[made[-1]])
        worker.start()
        worker.join()
        if FIXED:
            os.unlink(made.pop())
finally:
    for name in made:
        os.unlink(name)
