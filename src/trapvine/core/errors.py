"""The error that users are meant to read."""


class TrapvineError(ValueError):
    """Bad input or a failed job. The message names the cause and, where there is one, the fix."""
