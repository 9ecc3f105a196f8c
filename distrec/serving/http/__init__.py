"""A run over HTTP. Nothing that a request says is ever taken for the name of a file."""

from distrec.errors import require

for _module in "fastapi", "httptools", "prometheus_client", "uvicorn":
    require(_module, "serve")
