PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FOR_CHECK := .venv/.installed-for-check
# CuPy, if there is a card. CUDA 13 needs driver 580, and PyTorch brings its libraries.
DRIVER = $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1 | cut -d . -f 1)
CUPY = $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cupy-cuda13x || echo '-e ".[cuda12]"'))
LINKS := build/links/convspec
JOBS ?= 2
WHEELS ?= wheels
OUT ?= build/gpu

.PHONY: check check-all test lint gpu docs speed links

# A short run of NumPy, PyTorch and CuPy in float32, with accuracy and throughput.
check: $(FOR_CHECK)
	$(BIN)/python benchmarks/overview.py --jobs $(JOBS)

# Every case in every dtype, on the backends that this machine can run.
check-all: $(FOR_CHECK)
	$(BIN)/convspec check --bench --jobs $(JOBS)

# The tests start hundreds of processes, which would each compile the source if PYTHONDONTWRITEBYTECODE is set.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q spec backends conformance cli
	$(BIN)/pytest -n $(JOBS) --dist worksteal

lint: $(INSTALLED) links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --strict examples benchmarks docs/hooks.py

# Needs no network and installs nothing: PYTHON must have CuPy and PyTorch, and WHEELS any other missing package.
gpu: links
	$(if $(wildcard $(WHEELS)/*.whl),$(PYTHON) -m pip install -qU --no-index --no-deps --target build/site $(WHEELS)/*.whl)
	PYTHONPATH=$(CURDIR)/build/links:$(CURDIR)/build/site:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py --out $(OUT) $(GPU_ARGS)

# Rewrites what is generated from the specs, and builds the site.
docs: $(INSTALLED)
	$(BIN)/python -c 'import json, convspec.spec.model.schema as s; print(json.dumps(s.SpecFile.model_json_schema(), indent=1))' \
		> docs/spec.schema.json
	rm -rf docs/operators && $(BIN)/convspec docs --out docs/operators
	$(BIN)/mkdocs build --strict --quiet

# Every CPU row of the speed targets.
speed: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

# The package as an importable tree, for mypy and for running without an install.
links:
	rm -rf $(LINKS) && mkdir -p $(LINKS)
	ln -s $(addprefix ../../../,spec backends conformance cli cli/_top/__init__.py) $(LINKS)

$(FOR_CHECK): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[torch]" $(CUPY)
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[torch,jax,onnx,bench,docs,dev]"
	touch $@
