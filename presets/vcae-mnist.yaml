# The VCAE paper on full MNIST, five times over, as in its authors' notebook. Minutes on a laptop:
#   trapvine run --cores 2 --configfile presets/vcae-mnist.yaml

name: vcae-mnist

vcae:
  datasets: [mnist]
  seeds: [0, 1, 2, 3, 4]
  autoencoder: {epochs: 30, batch_size: 512}

audit: {run: []}
tmm: {datasets: []}
