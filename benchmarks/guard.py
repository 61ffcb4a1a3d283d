"""Time `guard.check` beside one forward pass of its bare model.

python benchmarks/guard.py results/guards/digits/*
"""

import sys
import timeit
from collections.abc import Callable
from functools import partial

import torch

from trapvine import Guard


def least_ms(work: Callable[[], object], calls: int) -> float:
    return 1000 * min(timeit.repeat(work, number=calls, repeat=7)) / calls


def main() -> None:
    torch.set_num_threads(1)
    for folder in sys.argv[1:]:
        guard = Guard.load(folder)
        for count, calls in (1, 100), (256, 1):
            images = torch.rand(count, *guard.model.shape)
            ours, bare = (least_ms(partial(f, images), calls) for f in (guard.check, guard.model))
            print(f"{folder}, {count} images: {ours / count:.3f} ms each, {ours / bare:.2f}x")


if __name__ == "__main__":
    main()
