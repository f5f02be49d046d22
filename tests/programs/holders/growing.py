"""A hook keeps small objects, while another line churns more of them and a bounded queue turns over."""
import collections
import json
import time

KEY = "SECRET"


class Hook:
    def __init__(self):
        self.outputs = []

    def call(self, step):
        self.outputs.append([{KEY: f"{step} {n}"} for n in range(150)])  # holder


class Trainer:
    def __init__(self):
        self.callbacks = [Hook()]
        self.recent = collections.deque(maxlen=200)

    def fit(self):
        for step in range(1 << 40):
            self.recent.append(json.loads(json.dumps([{"id": n} for n in range(100)])))
            for callback in self.callbacks:
                callback.call(step)
            if step == 300:
                print("ready", flush=True)
            time.sleep(0.01)


trainer = Trainer()
trainer.fit()
