# Adds TMM's detectors, and the attacks that test them, to a study that `trapvine init` wrote:
#   trapvine run --cores 2 --configfile study.yaml presets/tmm.yaml

tmm:
  detectors: [hardened, tmm-o, tmm-l, tmm-la]
  attacks: [margin, low-frequency, pgd]
  modes: [untargeted]
