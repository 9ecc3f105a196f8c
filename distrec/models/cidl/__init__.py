"""CIDL: Feng, Situ and Ni's form of Wang, Wang and Yeung's collaborative deep learning, 2015."""

from distrec.models.cidl import model as model
