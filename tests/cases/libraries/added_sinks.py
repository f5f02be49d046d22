"""Each new client adds a sink to loguru's one logger."""
import io

from job import FIXED, steps
from loguru import logger


class Client:
    def __init__(self):
        self.sink = logger.add(io.StringIO(), level="ERROR")  # culprit

    def close(self):
        if FIXED:
            logger.remove(self.sink)


logger.remove()
for n in steps(0.2):
    Client().close()
