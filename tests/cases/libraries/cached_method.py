"""A cached method keeps each of its objects alive, with the pandas frame in it."""
import functools

import numpy
import pandas
from job import FIXED, steps


class Report:
    def __init__(self):
        self.rows = pandas.DataFrame({"shop": numpy.arange(2000) % 7, "sold": numpy.random.rand(2000)})  # culprit

    def total(self):
        return float(self.rows.groupby("shop")["sold"].sum().max())

    if not FIXED:
        total = functools.cache(total)  # holder


for n in steps(0.2):
    Report().total()  # holder
