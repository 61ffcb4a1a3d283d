"""From a user's files to the one data set format."""
