"""YAML keeps only the last of two equal keys, which would drop settings without a word."""

from pathlib import Path

import yaml

from trapvine.core.errors import TrapvineError


def refuse_repeated_keys(path: Path) -> None:
    # Snakemake takes JSON too, whose tabs YAML would refuse.
    waiting = [yaml.compose(path.read_bytes().expandtabs(), yaml.SafeLoader)]
    while waiting:
        if isinstance(node := waiting.pop(), yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                name, line = str(key.value), key.start_mark.line + 1
                if name in lines:
                    raise TrapvineError(
                        f"Configuration error in {name}: {path} has it twice, on lines "
                        f"{lines[name]} and {line}. Join them into one."
                    )
                lines[name] = line
                waiting.append(value)
