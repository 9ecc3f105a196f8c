"""DeepAE: Kuchaiev and Ginsburg, "Training Deep AutoEncoders for Collaborative Filtering", 2017."""

from distrec.models.deepae import model as model
