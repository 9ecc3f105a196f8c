PYTHON ?= python3
BIN := .venv/bin
# RUN wraps the tests, as in: make test RUN="unshare ..."
RUN ?=

.PHONY: demo test quick lint docs

demo: .venv/installed
	$(BIN)/python examples/demo.py $(if $(RATINGS),"$$RATINGS")

test: lint
	$(RUN) $(BIN)/pytest -q

quick: .venv/installed-dev
	$(RUN) $(BIN)/pytest -q -m "not ray and not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m distrec.settings.reference > docs/settings.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[ray,onnx,report]"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@ .venv/installed
