"""EASE: Steck's linear autoencoder with a zero diagonal, 2019."""

from distrec.models.ease import model as model
