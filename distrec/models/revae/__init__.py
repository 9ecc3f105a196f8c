"""REVAE: the variational autoencoder for ratings of Chen, Qian and others, 2021."""

from distrec.models.revae import model as model
