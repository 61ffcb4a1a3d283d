"""Measure the monitor beside Blacklight, on honest clients and under attack.

    pip install -e '.[benchmark]'
    python benchmarks/monitor.py results/data/cifar10 --eps 8/255 [--images 200]

It trains a small plain classifier, whose guard flags the least confident 5% of images.
"""

import argparse
from bisect import bisect_left
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import query_attacks
import torch
from blacklight import Blacklight
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from trapvine import Guard, Monitor
from trapvine.attacks.interface import Task
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import DETECTORS
from trapvine.data.dataset import Dataset
from trapvine.data.images import through_jpeg
from trapvine.deploy.monitor import calibrate_monitor
from trapvine.deploy.stream import Stream
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import Detector, make_detector
from trapvine.detectors.near_queries import digests, sketches
from trapvine.training.classifier import train_classifier

_STREAMS, _STREAM_LENGTH, _SHORT_STREAMS = 300, 10_000, 50
_EARLY, _QUERIES, _ADAPTIVE_QUERIES, _ADAPTIVE_IMAGES = 50, 300, 1000, 40
_SIGMAS = 0.001 * 2 ** np.arange(0, 10.5, 0.5)

Rings = Callable[[Tensor], bool]


def rings(monitor: Monitor, images: Tensor) -> bool:
    monitor.reset("client")
    return any(monitor.observe("client", part)[1] for part in images.split(25))


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)}/{len(outcomes)}"


def long_streams(monitor: Monitor, peer: Rings, images: Tensor, labels: Tensor) -> Iterator[tuple]:
    """Each test image is checked once, and the streams replay those results."""
    rng, pixels = np.random.default_rng(0), images.numpy()
    hashes, vectors = digests(pixels), sketches(pixels)
    flags = monitor.guard.check(images).flagged.numpy()

    def replayed(pool: np.ndarray) -> bool:
        rows, stream = rng.choice(pool, _STREAM_LENGTH), Stream()
        queries = [hashes[row] for row in rows], vectors[rows], flags[rows].tolist()
        stream.add(*queries, monitor.near_test, monitor.flag_rate)
        return stream.rang

    # Blacklight flags any repeat, so it gets each image once.
    for name, pools in {
        "All classes": [np.arange(len(images))] * _STREAMS,
        "One class": [np.flatnonzero(labels == label) for label in labels.unique()] * 5,
    }.items():
        distinct = pools[: 1 if name == "All classes" else len(pools) // 5]
        theirs = [peer(images[pool]) for pool in distinct]
        yield f"{name}, 10,000 queries", share(list(map(replayed, pools))), share(theirs)


def short_streams(images: Tensor) -> dict[str, list[Tensor]]:
    def resaved(image: Tensor, quality: int) -> Tensor:
        return torch.tensor(through_jpeg((255 * image).round().byte().numpy(), quality)) / 255

    def video(image: Tensor, pixels_a_frame: float, frames: int) -> Tensor:
        """A camera that shakes at random, with sensor noise."""
        motion = torch.eye(2, 3).repeat(frames, 1, 1)
        motion[..., 2] = (torch.randn(frames, 2) * pixels_a_frame * 2 / image.shape[-1]).cumsum(0)
        still = image.expand(frames, *image.shape)
        grid = affine_grid(motion, list(still.shape), align_corners=False)
        moved = grid_sample(still, grid, padding_mode="reflection", align_corners=False)
        return (moved + torch.randn_like(moved) / 255).clamp(0, 1)

    torch.manual_seed(0)
    clients = images[torch.randperm(len(images))[: 20 * _SHORT_STREAMS]].split(20)
    makers = {
        "20 images, each retried 10 times": lambda own: own.repeat_interleave(10, 0),
        "20 images, each also as a JPEG": lambda own: torch.stack(
            [each for image in own for each in (image, resaved(image, 90))]
        ),
        "20 bursts of 4 frames": lambda own: torch.cat([video(each, 0.3, 4) for each in own]),
        "Video, 100 frames, 0.3 pixels a frame": lambda own: video(own[0], 0.3, 100),
        "Video, 100 frames, 3 pixels a frame": lambda own: video(own[0], 3, 100),
    }
    return {name: list(map(make, clients)) for name, make in makers.items()}


def attacked(watchers: list[Rings], detector: Detector, task: Task) -> Iterator[tuple]:
    for name in "Square", "NES", "HopSkipJump", *query_attacks.SUITE:
        logs = query_attacks.logs(name, detector, task, _QUERIES, _EARLY)
        long = [torch.stack(log.first_queries) for log in logs if log.count >= _EARLY]
        slow = [
            torch.stack(log.first_queries[: log.success - 1])
            for log in logs
            if (log.success or 0) > 10
        ]
        cells = (share(list(map(watcher, each))) for each in (long, slow) for watcher in watchers)
        yield name, *cells


def adaptive(
    watchers: list[Rings], detector: Detector, task: Task, spare: Tensor
) -> Iterator[tuple]:
    """As OARS does, find the least noise that goes unseen on throwaway accounts, then attack."""
    tasks = list(query_attacks.singly(task))[:_ADAPTIVE_IMAGES]

    def wins(watcher: Rings, noise: query_attacks.Noise, one: Task) -> bool:
        run = partial(query_attacks.nes_log, detector, one, noise=noise)
        for sigma in _SIGMAS:
            if not watcher(torch.stack(run(21, sigma).first_queries)):
                log = run(_ADAPTIVE_QUERIES, sigma)
                if not log.success:
                    return False
                if not watcher(torch.stack(log.first_queries[: log.success])):
                    return True
        return False

    for name, noise in ("white", torch.randn), ("sketched", query_attacks.sketched_noise):
        cells = (
            share([wins(watcher, noise, one) for one in tasks])
            for watcher in (lambda _: False, *watchers)
        )
        yield f"NES, adapting {name} noise", *cells

    some = Task(task.images[:_ADAPTIVE_IMAGES], task.labels[:_ADAPTIVE_IMAGES], None, task.eps)
    logs = query_attacks.logs("Square", detector, some, _QUERIES, _QUERIES)
    yield "Square, on all images in turn", *in_turn(watchers, logs, spare)


def in_turn(watchers: list[Rings], logs: list[query_attacks.Log], spare: Tensor) -> Iterator[str]:
    """Count the successes before the first round that rings.

    Each image's attack hides the others'. A spare clean image fills a finished attack's turn.
    """
    decoys = cycle(spare)
    rounds = [
        torch.stack([log.first_queries[step] if step < log.count else next(decoys) for log in logs])
        for step in range(_QUERIES)
    ]
    for watcher in lambda _: False, *watchers:
        prefixes = range(1, _QUERIES + 1)
        unseen = bisect_left(prefixes, True, key=lambda n, w=watcher: w(torch.cat(rounds[:n])))
        yield share([0 < (log.success or 0) <= unseen for log in logs])


def show(header: tuple[str, ...], rows: Iterator[tuple]) -> None:
    print()
    for cells in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def measure(data: Dataset, eps: float, count: int) -> None:
    recipe, rows = ClassifierRecipe(width=16, epochs=8), data.split("train")
    model = train_classifier(data.images, data.labels, data.classes, recipe, 0, rows=rows)
    detector = make_detector("confidence", DETECTORS["confidence"], model)
    calibrate(detector, data, 0.05, 0)
    settings = calibrate_monitor(data, detector.calibration_rate, 20)
    monitor = Monitor(Guard(model, detector, {"monitor": settings}))
    watchers = [partial(rings, monitor), Blacklight(model.shape).rings]

    rows = np.random.default_rng(0).permutation(data.split("test"))
    images, labels = torch.from_numpy(data.floats(rows)), torch.from_numpy(data.labels[rows])
    verdict = monitor.guard.check(images)
    correct = verdict.labels == labels
    print(f"{len(rows)} test images, {correct.float().mean():.1%} correct. {settings}")
    short = (
        (name, *(share(list(map(watcher, streams))) for watcher in watchers))
        for name, streams in short_streams(images).items()
    )
    show(
        ("Honest clients that ring", "Monitor", "Blacklight"),
        chain(long_streams(monitor, watchers[1], images, labels), short),
    )
    chosen = (correct & ~verdict.flagged).nonzero()[:count, 0]
    task = Task(images[chosen], labels[chosen], None, eps)
    show(
        ("Attack", "Within 50", "Blacklight", "Before success", "Blacklight"),
        attacked(watchers, detector, task),
    )
    show(
        ("Successes with no alarm", "No monitor", "Monitor", "Blacklight"),
        adaptive(watchers, detector, task, images[chosen[-1] + 1 :]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path, help="a folder under results/**/data/")
    parser.add_argument("--eps", type=Fraction, required=True)
    parser.add_argument("--images", type=int, default=200, help="to attack")
    arguments = parser.parse_args()
    measure(Dataset.open(arguments.data), float(arguments.eps), arguments.images)


if __name__ == "__main__":
    main()
