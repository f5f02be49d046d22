"""Owns three native chains, each with a stale word into a table of the library that is its argument."""
import ctypes
import sys

library = ctypes.CDLL(sys.argv[1])
library.make_chain.restype = ctypes.c_void_p
beside_list, beside_tree, beside_hash = (ctypes.c_void_p(library.make_chain(table)) for table in range(3))
library.forget()
print("ready", flush=True)
sys.stdin.readline()
