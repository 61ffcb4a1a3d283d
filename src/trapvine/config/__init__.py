"""The typed model of the configuration. It imports nothing heavy: every dry run loads it."""
