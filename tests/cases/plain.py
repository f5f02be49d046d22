"""Ways in which a job grows, or only seems to, with nothing but the standard library.

Each takes twenty steps a second. The line to blame ends in `culprit: NAME`.
"""
import argparse
import gc
import multiprocessing
import os
import time
from multiprocessing import shared_memory

STEPS_PER_SECOND = 20
MIB = 2**20
kept = []


def objects(step, args):
    for sample in range(400):
        kept.append((step * 1000.0 + sample, sample + 0.5))  # culprit: objects
    if args.fixed:
        del kept[:-1000]


class Frame:
    def __init__(self, size, args):
        self.pixels = b"\1" * size  # culprit: cycles busy_cycles cycles_and_leak
        self.tiles = [[] for _ in range(20)]
        self.owner = None if args.fixed else self


def cycles(step, args):
    Frame(4 * MIB, args)
    if args.collect:
        gc.collect()


def busy_cycles(step, args):
    if step % 2:
        Frame(33 * MIB, args)
    for size in range(600, 6600):
        bytes(size)


def cycles_and_leak(step, args):
    cycles(step, args)
    if not args.fixed:
        kept.append(b"\2" * 50_000)  # the second cause


def cleared_list(step, args):
    kept.append(b"\1" * (2 * MIB))
    kept.extend([b"\1" * 3000 + bytes(1) for _ in range(100)])
    if step % (4 * STEPS_PER_SECOND) == 0:
        kept.clear()


def kept_segments(step, args):
    segment = shared_memory.SharedMemory(create=True, size=MIB // 2)  # culprit: kept_segments
    segment.buf[:] = b"\1" * segment.size
    segment.unlink()
    if args.fixed:
        segment.close()
    else:
        kept.append(segment)


def steady_dataset(step, args):
    if not kept:
        kept.extend([b"%01000d" % index for index in range(150_000)])  # culprit: steady_dataset
    sum(map(len, kept[step::1000]))


def collector(step, args):
    if step == 6 * STEPS_PER_SECOND:
        gc.collect()  # culprit: collector


def run(case, args):
    start = time.monotonic()
    for step in range(int(args.seconds * STEPS_PER_SECOND)):
        case(step, args)
        time.sleep(max(0.0, start + (step + 1) / STEPS_PER_SECOND - time.monotonic()))


def main():
    cases = [objects, cycles, busy_cycles, cycles_and_leak, cleared_list, kept_segments, steady_dataset, collector]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[case.__name__ for case in cases])
    parser.add_argument("--seconds", type=float, default=25)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--collect", action="store_true", help="collect garbage after each step")
    args = parser.parse_args()
    case = globals()[args.name]
    if case is collector:
        gc.disable()
        kept.extend([[index] for index in range(1_500_000)])
        if args.fixed:
            gc.freeze()
    print(f"ready pid={os.getpid()}", flush=True)
    if case is collector:
        worker = multiprocessing.get_context("fork").Process(target=run, args=(case, args))
        worker.start()
        worker.join()
    else:
        run(case, args)


if __name__ == "__main__":
    main()
