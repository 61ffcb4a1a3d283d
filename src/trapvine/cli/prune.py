"""`trapvine prune`: drop kept training that no study in this folder uses."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--delete", action="store_true", help="delete them too")


def prune(delete: bool) -> int:
    from trapvine.workflow.unused import unused_training  # too slow to import for --help

    unused = unused_training()
    megabytes = sum(file.stat().st_size for file in unused) / 1e6
    for file in unused:
        print(file)
        if delete:
            file.unlink()
    outcome = "deleted" if delete else "unused. Add --delete to delete them, while no study runs"
    print(f"{len(unused)} files ({megabytes:.1f} MB) {outcome}.")
    return 0
