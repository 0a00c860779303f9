PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LINKS := build/links/convspec

.PHONY: check test lint

# Runs the built-in backends against the spec and each other.
check: $(INSTALLED)
	$(BIN)/convspec check --bench

test: $(INSTALLED)
	$(BIN)/pytest -n 2

# mypy cannot follow the package's folder mapping, so it reads the package through links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LINKS) && mkdir -p $(LINKS)
	ln -s $(addprefix ../../../,spec backends conformance cli cli/_top/__init__.py) $(LINKS)
	$(BIN)/mypy
	$(BIN)/mypy --strict examples benchmarks

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[torch,jax,dev]"
	touch $@
