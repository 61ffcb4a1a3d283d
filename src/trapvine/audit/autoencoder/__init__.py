"""Audit a supplied autoencoder, given only its file and a small trusted set."""
