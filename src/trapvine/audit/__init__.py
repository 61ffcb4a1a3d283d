"""Decide whether a data set or an autoencoder is backdoored, given a small trusted set."""
