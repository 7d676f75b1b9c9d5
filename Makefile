PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.tools/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints constraints.txt --editable

.PHONY: demo test test-all lint docs constraints

demo: .venv/.installed
	$(BIN)/notesift demo

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto -m 'not external'

test-all: test
	scripts/install_test_programs.sh
	$(BIN)/pytest -m external

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/python scripts/build_docs.py

# Pins the latest release of each library. A constraints file holds no registry address, unlike uv.lock.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

# Runs outside the checkout, where pyenv does not require the version in .python-version.
.tools/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet uv

# uv finds or downloads the version in .python-version.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/.installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) .
	touch $@

.venv/.installed-dev: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[dev]'
	touch $@ .venv/.installed
