datasets: {digits: {limit: 800, size: 12}}
vcae: {datasets: []}
audit: {run: []}
tmm:
  train: [hardened]
  models: {hardened: {width: 4, epochs: 25, batch_size: 32, precision: float32}}
  detectors: [hardened]
  attacks: [pgd]
  modes: [untargeted]
  eps: [0.05]
  images: 64
  harmless: {images: 8}
  checks: {images: 0}
