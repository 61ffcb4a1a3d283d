# Both papers at full size, with their own settings. This takes GPU-days:
#   trapvine run --profile profiles/slurm --configfile presets/paper.yaml

name: paper
compute: {threads: 4}

vcae:
  datasets: [mnist]
  seeds: [0, 1, 2, 3, 4]
  families: all
  autoencoder: {epochs: 100, batch_size: 512}

audit:
  run: [mnist-clean, mnist-poisoned]
  cases:
    mnist-clean: {suspect: mnist, trusted: mnist}
    mnist-poisoned: {suspect: mnist, trusted: mnist, poison: paper}

tmm:
  datasets: [gtsrb, svhn, cifar10, tiny_imagenet]
  train: [paper-clean, paper-tmm, paper-trapdoor]
  models:
    paper-clean: &paper
      # The paper's "depth 20, width 8" is no WideResNet; its public code uses this one.
      architecture: wrn-28-8
      epochs: 3000
      learning_rate: 1e-4
      schedule: constant
      weight_decay: 0
      batch_size: 256
      precision: float32
      shift: 4
    paper-tmm:
      <<: *paper
      trap:
        share: 0.6
        opacity: [0.01, 0.99]
        distribution: uniform
        spot_share: 0
        keep_labels: false
    paper-trapdoor:
      <<: *paper
      trapdoor: {}
  attacks: [pgd, fgsm, cw, pixle, deepfool, autoattack, transfer, equation2, margin]
  detectors:
    [tmm-o, tmm-o-paper, tmm-l, tmm-la, trapdoor, mahalanobis, lid,
     mahalanobis-fgsm, mahalanobis-cw, mahalanobis-pixle, mahalanobis-deepfool,
     mahalanobis-autoattack,
     lid-fgsm, lid-cw, lid-pixle, lid-deepfool, lid-autoattack]
  eps: [4/255]
  images: 10000
