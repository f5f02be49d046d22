"""A container is replaced by a longer copy all the time, beside a heap that takes long to read."""
import time
import types

ballast = [{"id": n, "text": f"row {n}"} for n in range(300_000)]
log = types.SimpleNamespace(core=types.SimpleNamespace(sinks={n: bytes(10_000) + b"s" for n in range(500)}))
print("ready", flush=True)
while True:
    log.core.sinks = {**log.core.sinks, len(log.core.sinks): None}
    # These take the place of the dict that was dropped.
    passing = [{"n": n} for n in range(100)]
    time.sleep(0.02)
