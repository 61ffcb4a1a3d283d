"""Check a configuration file's text, and name the line of a fault."""

from pathlib import Path

import yaml

from trapvine.core.errors import TrapvineError


def check_config_file(path: Path) -> None:
    try:
        text = path.read_text("utf-8")
    except FileNotFoundError:
        raise TrapvineError(f"The config file {path} does not exist.") from None
    except OSError as error:
        raise TrapvineError(f"Could not read the config file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TrapvineError(f"The config file {path} is not UTF-8. Save it as that.") from None
    try:
        # Snakemake takes JSON too, whose tabs YAML would refuse.
        root = _parse(text.expandtabs() if text.lstrip().startswith("{") else text)
    except yaml.YAMLError as error:
        raise TrapvineError(f"{path} is not valid YAML: {_describe(error, text)}") from None
    if not isinstance(root, yaml.MappingNode):
        raise TrapvineError(f"The config file {path} holds no settings, such as `seed: 0`.")
    _refuse_repeated_keys(root, path)


def _parse(text: str) -> yaml.Node | None:
    yaml.safe_load(text)  # some faults show only when the values are built
    return yaml.compose(text, yaml.SafeLoader)


def _describe(error: yaml.YAMLError, text: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return str(error).splitlines()[0]
    start, mark = error.context_mark or error.problem_mark, error.problem_mark
    lines = [*text.splitlines(), ""]
    # An unclosed bracket or quote is noticed only further down.
    shown = [f"{number + 1:>4} | {lines[number]}" for number in sorted({start.line, mark.line})]
    problem = ", ".join(filter(None, [error.context, error.problem]))
    unseen = any(space in line for space in "\t\xa0" for line in shown)
    hint = " Use plain spaces, not tabs or no-break spaces." if unseen else ""
    return "\n".join([f"{problem} (line {mark.line + 1}, column {mark.column + 1}).{hint}", *shown])


def _refuse_repeated_keys(node: yaml.Node, path: Path) -> None:
    """YAML keeps only the last of two equal keys, which would drop settings without a word."""
    lines: dict[str, int] = {}
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        name, line = str(key.value), key.start_mark.line + 1
        if name in lines:
            raise TrapvineError(
                f"Configuration error in {name}: {path} has it twice, on lines "
                f"{lines[name]} and {line}. Join them into one."
            )
        lines[name] = line
        _refuse_repeated_keys(value, path)
