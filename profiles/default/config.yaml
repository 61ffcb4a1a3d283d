# Snakemake applies this to every run, beneath any --profile.
rerun-incomplete: true # after a hard kill, the same command carries on
max-checksum-file-size: 256MB # results up to this size are stale by content, not by date
