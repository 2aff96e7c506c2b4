VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint docs

demo: $(READY)
	$(BIN)/cpc demo

test: $(READY)
	$(BIN)/pytest -q --numprocesses logical --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/zensical build --clean --strict
	@echo "Open build/site/index.html, or run $(BIN)/zensical serve."

$(READY): pyproject.toml .python-version
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing; get it with \`uv python install $(VERSION)\` or \`pyenv install $(VERSION)\`, or from python.org." >&2; exit 1; }
	$(BIN)/python -V 2>/dev/null | grep -qxF "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
