"""Tell the files that trapvine wrote in a folder from those that a user put there."""

from pathlib import Path

CONTENTS_FILE = ".written"


def record_contents(folder: Path) -> list[str]:
    """List what is in a newly written folder."""
    names = sorted(entry.name for entry in folder.iterdir() if entry.name != CONTENTS_FILE)
    (folder / CONTENTS_FILE).write_text("".join(f"{name}\n" for name in names), "utf-8", "replace")
    return names


def recorded_contents(folder: Path) -> list[str]:
    """The entries on the folder's list that are still there."""
    if not (record := folder / CONTENTS_FILE).is_file():
        return []
    listed = set(record.read_text("utf-8", "replace").splitlines())
    return sorted(entry.name for entry in folder.iterdir() if entry.name in listed)
