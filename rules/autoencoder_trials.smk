# See trials.smk.
