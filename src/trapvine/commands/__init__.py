"""One module for each subcommand of `trapvine`. Each returns the exit code."""
