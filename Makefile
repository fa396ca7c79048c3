PYTHON ?= python3
BIN := .venv/bin
# uv installs the Python of .python-version if it is missing.
UV := .tools/bin/uv

.PHONY: demo test lint wheel constraints

demo: .venv/installed
	$(BIN)/actsure demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# No extras and no constraints, so that a library's new release fails here first.
wheel: | $(UV)
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(UV) build --quiet --wheel --out-dir "$$directory" && \
	$(UV) venv --quiet "$$directory/venv" && \
	$(UV) pip install --quiet --upgrade --python "$$directory/venv" "$$directory"/actsure-*.whl && \
	cd "$$directory" && ACTSURE_CACHE=cache HF_HUB_OFFLINE=1 venv/bin/actsure demo

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

.venv/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv \
		--constraints constraints.txt --editable '.[dev]'
	touch $@

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
