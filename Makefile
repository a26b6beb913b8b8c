PYTHON ?= python3
BIN = .venv/bin
BARE = .venv/.installed-bare
INSTALLED = .venv/.installed
OTHER_TOOLS = .venv-tools/.installed
NODE_TOOLS = node_modules/.installed
CPU_WHEELS ?= https://download.pytorch.org/whl/cpu
TEST_TOOLS = build httpx hypothesis ipykernel mypy nbclient openapi-spec-validator playwright psutil pycocotools pytest pytest-xdist \
	pytorch-metric-learning ruff scikit-learn

.PHONY: demo test test-slow test-lowest gpu-check lint docs bench

# On Linux the usual torch brings gigabytes of CUDA libraries, which only an NVIDIA GPU can use.
$(BARE): pyproject.toml
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi > /dev/null; then \
		$(BIN)/pip install --quiet --no-deps --retries 1 --timeout 15 --index-url $(CPU_WHEELS) torch torchvision \
			2> /dev/null || echo "The CPU build of torch is out of reach, so the larger usual one is installed."; \
	fi
	$(BIN)/pip install --quiet --editable .
	touch $@

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev,bench,onnx,web,wandb,mlflow]"
	touch $@ $(BARE)

demo: $(BARE)
	$(BIN)/treadle train classify digits --backbone test_resnet --no-pretrained --epochs 12 --out runs/demo
	$(BIN)/treadle eval runs/demo digits

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# Datumaro and Label Studio's converter need other versions of some libraries than Treadle does.
$(OTHER_TOOLS): tests/other_tools/requirements.txt
	$(PYTHON) -m venv .venv-tools
	.venv-tools/bin/pip install --quiet --no-compile --requirement $<
	touch $@

test-slow: $(INSTALLED) $(OTHER_TOOLS)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

test-lowest:
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	VIRTUAL_ENV=.venv-lowest .venv-lowest/bin/uv pip install --resolution lowest-direct --editable ".[onnx,transformers,web]"
	VIRTUAL_ENV=.venv-lowest .venv-lowest/bin/uv pip install $(TEST_TOOLS)
	.venv-lowest/bin/pytest --numprocesses 2 --dist loadgroup --ignore tests/extensions --ignore tests/test_sagemaker.py

# It installs nothing, so that it runs where there is no network.
gpu-check:
	PYTHONPATH=src $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tools/gpu_check.py

# Only to check the pages' scripts. Treadle itself needs no Node.js.
$(NODE_TOOLS): package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@

lint: $(INSTALLED) $(NODE_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

docs: $(INSTALLED)
	$(BIN)/python docs/options.py
	$(BIN)/python tools/typed_api.py
	$(BIN)/python -m tools.defaults

HAS_GPU = $(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available())"

bench: $(INSTALLED)
	$(BIN)/python benchmarks/ceilings.py
	if $(HAS_GPU); then \
		$(BIN)/python benchmarks/peers.py --size 32 --against lightning timm && \
		$(BIN)/python benchmarks/peers.py --size 224 --against lightning timm; \
	else \
		$(BIN)/python benchmarks/peers.py --size 32 && \
		$(BIN)/python benchmarks/peers.py --size 96 --images 800; \
	fi
	$(BIN)/python benchmarks/peers.py --size 32 --epochs 12 --against tensors
	for name in overhead convolutions host_time host_pauses scale memory inference command busy recordio_index large_coco; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done
