"""The `trapvine` command, with one module for each subcommand."""
