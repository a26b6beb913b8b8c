PYTHON ?= python3
BIN = .venv/bin
INSTALLED = .venv/.installed

.PHONY: demo test lint bench

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,wandb,mlflow]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/treadle train classify digits --backbone test_resnet --no-pretrained --epochs 12 --out runs/demo
	$(BIN)/treadle eval runs/demo digits

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/memory.py
