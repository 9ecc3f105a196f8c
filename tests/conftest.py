import os
from pathlib import Path

import pytest
import torch

import distrec
from distrec.kernels import backend
from examples.synthetic import catalogue

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the CUDA back end is imported


@pytest.fixture(params=["cpu", pytest.param("triton", marks=pytest.mark.slow)])
def device(request, monkeypatch):
    """The device of each back end. Without a GPU, Triton's interpreter runs on CPU tensors."""
    if request.param == "cpu":
        return torch.device("cpu")
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    from distrec.kernels import cuda

    monkeypatch.setattr(backend, "backend_for", lambda tensor: cuda)
    return torch.device("cpu")


@pytest.fixture(scope="session")
def public():
    if "DISTREC_DATA" not in os.environ:
        pytest.skip("DISTREC_DATA does not name a folder of public data sets")
    return Path(os.environ["DISTREC_DATA"])


@pytest.fixture(scope="session")
def ratings():
    return catalogue(users=400, items=120)[0]


@pytest.fixture(scope="session")
def items():
    return catalogue(users=400, items=120)[1]


@pytest.fixture(scope="session")
def stars(tmp_path_factory, ratings, items):
    """A dataset of ratings with a random split."""
    folder = tmp_path_factory.mktemp("stars")
    distrec.prepare(ratings, folder, split="random", items=items, quiet=True)
    return folder


@pytest.fixture(scope="session")
def clicks(tmp_path_factory, ratings, items):
    """The same, as implicit feedback."""
    folder = tmp_path_factory.mktemp("clicks")
    distrec.prepare(ratings, folder, split="random", feedback="implicit", items=items, quiet=True)
    return folder


@pytest.fixture(scope="session")
def stars_model(tmp_path_factory, stars):
    return distrec.train(stars, tmp_path_factory.mktemp("run"), epochs=30, quiet=True)
