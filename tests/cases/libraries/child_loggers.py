"""Each task gets a logger of its own name, and the logging module keeps them all."""
import logging
import uuid

from job import FIXED, steps


def handle(task):
    log = logging.getLogger("tasks" if FIXED else f"tasks.{task}")  # culprit
    log.debug("done")


for n in steps(0.05):
    for _ in range(10):
        handle(uuid.uuid4())
