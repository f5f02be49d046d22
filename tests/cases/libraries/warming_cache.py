"""Healthy: a cachetools cache of pandas series fills slowly up to its limit."""
import cachetools
import numpy
import pandas
from job import steps

prices = cachetools.LRUCache(maxsize=10_000)


@cachetools.cached(prices)
def history(symbol):
    return pandas.Series(numpy.random.rand(3000)).cumsum()


for n in steps(0.1):
    history(n).mean()
