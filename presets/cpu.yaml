# The TMM paper's matrix on a laptop, with one seed and one eps:
#   trapvine run --cores 2 --configfile presets/cpu.yaml
# docs/results-tmm.md has its results. The recipe was chosen on the calibration splits.

name: cpu

datasets:
  gtsrb: {limit: 13060}
  svhn: {limit: 8001}
  tiny_imagenet: {limit: 10000}

vcae: {datasets: []}
audit: {run: []}

tmm:
  datasets: [cifar10, gtsrb, svhn, tiny_imagenet]
  models:
    clean:
      per_dataset: &recipes
        cifar10: {epochs: 20}
        gtsrb: {epochs: 25, jitter: 0.4}
        svhn: {epochs: 25, jitter: 0.3}
        tiny_imagenet: {epochs: 15, width: 24, shift: 4}
    tmm:
      # At opacity 0.01, the paper's 4x4 trigger is lost in the noise of one GTSRB image in eight.
      trap: {size: 6, spot: [13, 13]}
      per_dataset: *recipes
    trapdoor:
      # Fainter than its published 0.1, which catches less PGD at this eps.
      trapdoor: {opacity: 0.03, patches: 7}
      per_dataset:
        <<: *recipes
        # So short a run cannot learn 200 faint patterns.
        tiny_imagenet: {epochs: 15, width: 24, shift: 4, trapdoor: {opacity: 0.2}}
  attacks: [pgd, fgsm, cw, pixle, deepfool, autoattack, transfer, equation2]
  detectors:
    - tmm-o
    - tmm-o-paper
    - tmm-l
    - tmm-la
    - trapdoor
    - mahalanobis
    - mahalanobis-fgsm
    - mahalanobis-cw
    - mahalanobis-pixle
    - lid
    - lid-fgsm
    - lid-cw
    - lid-pixle
  options:
    tmm-o: &probe {probe_opacity: 0.02}
    equation2: *probe
    mahalanobis-cw: &fewer {examples: 200}
    lid-cw: *fewer
  eps: [4/255]
  images: 256
