"""The vine copula autoencoder: autoencoders, D-vines on their latents, and measures of those."""
