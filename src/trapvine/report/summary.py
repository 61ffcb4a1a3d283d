"""The answers as plain text, for the terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from trapvine.report.parts import Section

# Past this many lines, the answers' details are left to the page.
_LONGEST = 50
_WIDTH = 100


def summary_text(sections: Sequence[Section]) -> str:
    lines = list(_lines(sections, in_full=True))
    if len(lines) > _LONGEST:
        lines = list(_lines(sections, in_full=False))
    # Control characters in a class name would be commands to a terminal.
    return "".join("".join(filter(str.isprintable, line)) + "\n" for line in lines)


def _lines(sections: Sequence[Section], in_full: bool) -> Iterator[str]:
    for section in sections:
        if not section.parts:
            continue
        yield section.question
        for answer in section.answers:
            yield from _wrapped(answer.headline, "  ")
            yield from textwrap.indent(answer.code, "        ").splitlines()
            for sentence in [*answer.facts, *answer.warnings, *(answer.details if in_full else [])]:
                yield from _wrapped(sentence, "    ")


def _wrapped(sentence: str, indent: str) -> list[str]:
    lines = textwrap.wrap(
        sentence.replace(" ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]
