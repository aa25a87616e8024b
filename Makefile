VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
BASELINE ?= 3d66c1e

.PHONY: demo test lint gpu scatter fuzz kills

demo: .venv/.product
	$(BIN)/gno train recipes/plate.yaml

test: .venv/.development
	$(BIN)/pytest -n 2 -q

# The last two commands time the training step of this tree, and that of the commit BASELINE.
gpu: .venv/.development
	$(BIN)/pytest -n auto --maxprocesses 8 -q tests/gpu tests/training/device tests/ops/test_cuda.py tests/ops/test_library.py
	$(BIN)/gno bench layers --device cuda
	$(BIN)/gno bench pipeline --device cuda --only step
	mkdir -p bench-results/baseline && git archive $(BASELINE) gnocli | tar -x -C bench-results/baseline
	cd bench-results/baseline && ../../$(BIN)/python -m gnocli bench pipeline --device cuda --only step

fuzz: .venv/.development
	GNO_FUZZ=2000 $(BIN)/pytest -n 2 -q tests/test_fuzz.py

kills: .venv/.development
	GNO_KILLS=50 $(BIN)/pytest -q tests/training/test_survival.py -k kills

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Optional, and compiled from source: the edge-wise baseline and its tests use it where it is installed.
scatter: .venv/.development
	$(BIN)/pip install --quiet --upgrade setuptools wheel
	$(BIN)/pip install --quiet --no-build-isolation torch-scatter

.venv/.product: pyproject.toml .python-version
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing: run 'uv python install $(VERSION)', or give PYTHON=/path/to/it"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.development: .venv/.product
	$(BIN)/pip install --quiet --editable ".[bench,lint,test]"
	touch $@
