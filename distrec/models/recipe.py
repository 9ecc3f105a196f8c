"""The autoencoders' settings, as a function of the data's shape."""

from distrec.models.base import Shape
from distrec.settings.job import Request


def autoencoder_recipe(shape: Shape, asked: Request) -> tuple[int, Request]:
    """The width of the hidden layer, and the settings that DeepAE and REVAE share."""
    if shape.implicit:
        model = {"loss": "multinomial", "marker": False, "row_scale": 12, "hide": 0.1, "dropout": 0.6}
        return 512, {"model": model, "train": {"epochs": 60, "lr": 0.005, "weight_decay": 1.5, "batch_size": 256}}
    return 512, {"model": {"rows": "items"}, "train": {"weight_decay": 1.0}}
