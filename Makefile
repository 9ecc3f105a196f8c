PYTHON ?= python3
BIN := .venv/bin
# RUN wraps the tests, as in: make test RUN="unshare ..."
RUN ?=

.PHONY: demo test quick lint gpu docs

demo: .venv/installed
	$(BIN)/python examples/demo.py $(if $(RATINGS),"$$RATINGS" $(OPTIONS))

test: lint
	$(RUN) $(BIN)/pytest -q

quick: .venv/installed-dev
	$(RUN) $(BIN)/pytest -q -m "not ray and not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a GPU machine with the libraries and pytest, and with neither Ray nor a network.
gpu:
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name())"
	$(PYTHON) -m pytest -q tests/kernels/test_primitives.py tests/models tests/training/test_graphs.py
	$(PYTHON) -m benchmarks.speed network

docs: .venv/installed
	$(BIN)/python -m distrec.cli.reference > docs/settings.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[ray,onnx,report,serve,xlsx]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
