"""A sparse linear autoencoder, as in Ning and Karypis's SLIM with feature selection, 2011."""

from distrec.models.slim import model as model
