"""The further pieces of advice, each on a case that it is given for: `remedies.py NAME [--fixed]`.

Prints the bytes of memory that the case ends with. Some remedies are variables in its environment.
"""
import ctypes
import gc
import mmap
import multiprocessing as mp
import sys
import tempfile
import threading

import numpy as np
import psutil

MIB = 2**20
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]
kept = []


def pss():
    return psutil.Process().memory_full_info().pss


def leaky_task(_):
    kept.append(b"x" * 4 * MIB)
    return pss()


def recycled_workers(fixed):
    with mp.get_context("fork").Pool(1, maxtasksperchild=5 if fixed else None) as pool:
        return max(pool.imap(leaky_task, range(60)))


def reader(path, fixed, everyone, sizes):
    data = np.load(path, mmap_mode="r" if fixed else None)
    data.sum()
    everyone.wait()
    sizes.put(pss())
    everyone.wait()


def mapped_dataset(fixed):
    fork = mp.get_context("fork")
    everyone, sizes = fork.Barrier(4), fork.Queue()
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, np.arange(8 * MIB))
        for _ in range(4):
            fork.Process(target=reader, args=(file.name, fixed, everyone, sizes)).start()
        return sum(sizes.get() for _ in range(4))


def dropped_file_pages(fixed):
    with tempfile.TemporaryFile() as file:
        file.truncate(128 * MIB)
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        np.frombuffer(pages, np.uint8).sum()
        if fixed:
            pages.madvise(mmap.MADV_DONTNEED)
        return pss()


class Node:
    def __init__(self):
        self.myself, self.data = self, b"x" * 8 * MIB


def found_cycles(fixed):
    """With the remedy, the cycle is broken where gc.garbage shows it to be."""
    gc.collect()
    gc.disable()
    Node()
    gc.set_debug(gc.DEBUG_SAVEALL if fixed else 0)
    gc.collect()
    names = [name for it in gc.garbage if isinstance(it, Node) for name, value in vars(it).items() if value is it]
    for _ in range(20):
        node = Node()
        for name in names:
            delattr(node, name)
    return pss()


def written_blocks():
    return [ctypes.memset(libc.malloc(60_000), 1, 60_000) for _ in range(2000)]


def one_arena(_):
    """Threads take turns, and each leaves its holes under a survivor."""
    turn, everyone = threading.Lock(), threading.Barrier(4)

    def work():
        with turn:
            for block in written_blocks()[:-1]:
                libc.free(block)
        everyone.wait()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return pss()


def returned_pages(_):
    """For the other allocators: whole pages are free, between survivors."""
    for index, block in enumerate(written_blocks()):
        if index % 50:
            libc.free(block)
    return pss()


if __name__ == "__main__":
    print(globals()[sys.argv[1]]("--fixed" in sys.argv))
