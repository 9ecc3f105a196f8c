"""CIDL's settings, as a function of the data's shape."""

from distrec.models.base import Shape
from distrec.settings.job import Request


def cidl_recipe(shape: Shape, asked: Request) -> Request:
    return {"model": {"factors": 512}, "train": {"epochs": 20, "lr": 0.01, "batch_size": 1024, "validate_every": 2}}
