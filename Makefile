PYTHON ?= python3
BIN := .venv/bin
CREATED := .venv/created-$(shell cat .python-version)
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python
# Pinned here so that these commands are repeatable. Without a GPU, UV_TORCH_BACKEND=cpu saves gigabytes.
TORCH ?= torch==2.16.0

.PHONY: demo test test-quick warm-caches lint

demo: .venv/installed
	$(BIN)/python -m nerdist.corpus.sample demo/sample
	cd demo && ../$(BIN)/nerdist train --train sample/train.jsonl --dev sample/dev.jsonl --output model --set epochs=3
	cd demo && ../$(BIN)/nerdist predict model sample/test.jsonl predictions.jsonl --show 3
	cd demo && ../$(BIN)/nerdist evaluate sample/test.jsonl predictions.jsonl

test: warm-caches
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-quick: .venv/installed-dev
	$(BIN)/pytest -m 'not integration' $(ARGS)

# Compiles the bytecode and the Numba kernels once. Each test process and Ray worker would otherwise do so itself.
warm-caches: .venv/installed-dev
	$(BIN)/python -m compileall -q nerdist
	$(BIN)/python -c "from nerdist import kernels; kernels.warm_up_kernels(kernels.select_kernels('cpu'))"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml $(CREATED) | $(UV)
	$(INSTALL) '$(TORCH)' --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

# uv takes the Python that .python-version names, and downloads it if this machine has none.
$(CREATED): | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	touch $@

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet 'uv>=0.14,<1'
