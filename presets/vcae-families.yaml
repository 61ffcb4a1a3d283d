# Which of the fourteen standard attacks move an autoencoder's latent space? It runs offline:
#   trapvine run --cores 2 --configfile presets/vcae-families.yaml

name: vcae-families

# A tenth of the images, as in BackdoorBench. An attack that draws on one class gets half of that.
poisons:
  badnets: {trigger: badnets, target: 3, overall_rate: 0.1}
  blended: {trigger: blended, target: 3, overall_rate: 0.1}
  sig: {trigger: sig, target: 3, overall_rate: 0.05}
  label-consistent: {trigger: label-consistent, target: 3, overall_rate: 0.05}
  narcissus: {trigger: narcissus, target: 3, overall_rate: 0.05}
  tact: {trigger: tact, target: 3, overall_rate: 0.05}
  adaptive-blend: {trigger: adaptive-blend, target: 3, overall_rate: 0.1}
  adaptive-patch: {trigger: adaptive-patch, target: 3, overall_rate: 0.1}
  wanet: {trigger: wanet, target: 3, overall_rate: 0.1}
  ftrojan: {trigger: ftrojan, target: 3, overall_rate: 0.1}
  bpp: {trigger: bpp, target: 3, overall_rate: 0.1}
  refool: {trigger: refool, target: 3, overall_rate: 0.1}
  sample-specific: {trigger: sample-specific, target: 3, overall_rate: 0.1}
  moving-patch: {trigger: moving-patch, target: 3, overall_rate: 0.1}

vcae:
  seeds: [0, 1, 2, 3, 4]
  grid_points: null
  compare:
    - paper
    - badnets
    - blended
    - sig
    - label-consistent
    - narcissus
    - tact
    - adaptive-blend
    - adaptive-patch
    - wanet
    - ftrojan
    - bpp
    - refool
    - sample-specific
    - moving-patch

audit: {run: []}
tmm: {datasets: []}
