"""gunicorn loads a catalogue before it forks, and its workers' lookups copy those pages."""
import array
import os
import random
import tempfile

import httpx
from gunicorn.app.base import BaseApplication
from job import FIXED, steps

COUNT = 3_000_000
catalogue = array.array("q", range(COUNT)) if FIXED else [f"product {n:040}" for n in range(COUNT)]


def application(environ, start_response):
    found = [catalogue[random.randrange(COUNT)] for _ in range(10)]  # culprit
    start_response("200 OK", [])
    return [repr(found).encode()]


class Server(BaseApplication):
    def load_config(self):
        for name, value in {"bind": f"unix:{socket}", "workers": 2, "preload_app": True, "loglevel": "error"}.items():
            self.cfg.set(name, value)

    def load(self):
        return application


socket = os.path.join(tempfile.mkdtemp(), "socket")
if os.fork():
    Server().run()
with httpx.Client(transport=httpx.HTTPTransport(uds=socket, retries=8)) as client:
    for _ in steps(0.1):
        client.get("http://service/")
os.kill(os.getppid(), 15)
