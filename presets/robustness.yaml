# Every detector against the whole adaptive suite, on a laptop:
#   trapvine run --cores 2 --configfile presets/robustness.yaml
# docs/results-robustness.md has its results. The recipes were chosen on the calibration splits.

name: robustness

datasets:
  gtsrb: {limit: 13060}
  svhn: {limit: 8001}

vcae: {datasets: []}
audit: {run: []}

tmm:
  datasets: [cifar10, gtsrb, svhn]
  models:
    # These three are those of cpu.yaml, so either preset reuses the other's.
    clean:
      per_dataset: &usual
        cifar10: {epochs: 20}
        gtsrb: {epochs: 25, jitter: 0.4}
        svhn: {epochs: 25, jitter: 0.3}
    tmm: {trap: {size: 6, spot: [13, 13]}, per_dataset: *usual}
    trapdoor: {trapdoor: {opacity: 0.03, patches: 7}, per_dataset: *usual}
    rival:
      per_dataset: &adversarial
        cifar10:
          {epochs: 24, width: 48, batch_size: 128, jitter: 0, smoothing: 0.1,
           robust: {radius: 0.0225}}
        gtsrb:
          {epochs: 40, batch_size: 128, jitter: 0.2, warp: 0.15, smoothing: 0.1,
           weight_decay: 0.2, robust: {contrast_cap: 0.14}}
        svhn: {epochs: 25, warp: 0.15, smoothing: 0.1}
    hardened:
      # The default recipe has no trap. This one has, so that no-trap can show what it adds.
      trap: {share: 0.03, opacity: [0.5, 0.99]}
      per_dataset:
        <<: *adversarial
        # With the rival's radius and smoothing, it learnt to dodge the one attack step.
        cifar10: {epochs: 24, width: 48, batch_size: 128, jitter: 0, robust: {radius: 5/255}}
    # The rival's model again, for the ablation: hardened's detector with no trap.
    no-trap:
      architecture: smooth
      optimizer: muon
      jitter: 0.3
      robust: {noise: adversarial, share: 1}
      per_dataset: *adversarial
  train: [clean, tmm, trapdoor, hardened, rival, no-trap]
  attacks: [margin, selective, orthogonal, low-frequency, transfer, query, random-noise, pgd]
  modes: [untargeted]
  detectors: [hardened, confidence, near-tie, tmm-o, tmm-l, tmm-la, trapdoor, mahalanobis, lid]
  only_on: {confidence: [rival], near-tie: [no-trap], mahalanobis: [clean], lid: [clean]}
  options:
    tmm-o: {probe_opacity: 0.02}
  eps: [4/255]
  images: 256
  model_images: {hardened: 1000, rival: 1000}
