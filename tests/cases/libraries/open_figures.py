"""A chart is saved in each step, and its figure is never closed."""
import gc
import io

import matplotlib
from job import FIXED, steps

matplotlib.use("agg")
matplotlib.rcParams["figure.max_open_warning"] = 0
from matplotlib import pyplot

for n in steps(2):
    figure, axes = pyplot.subplots(figsize=(4, 3))  # culprit
    axes.plot(range(n % 50 + 10))  # culprit
    figure.savefig(io.BytesIO(), format="png")  # culprit
    if FIXED:
        pyplot.close(figure)
        gc.collect()
