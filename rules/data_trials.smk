include: "trials.smk"
