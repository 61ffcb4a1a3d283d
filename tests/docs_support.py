"""Read the examples out of the manual."""

import re

from workflow_support import HOME

PAGES = [HOME / "README.md", *sorted(HOME.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def write_example_files(folder):
    """Save each Python block that opens with `# file: NAME`."""
    for page in PAGES:
        for block in blocks(page, "python"):
            if named := re.match(r"# file: (\S+)", block):
                (folder / named[1]).write_text(block)
