PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo install test journeys lint

demo: install
	$(BIN)/beltgrade demo $(ARGS)

install: $(VENV)/.installed

# Workers with spinning BLAS threads would slow each other many times over.
test: $(VENV)/.installed-dev $(VENV)/pi/.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# The browser journeys on what a real plant has. `make test` runs them on SQLite, without MQTT's TLS.
journeys: $(VENV)/.installed-dev
	JOURNEYS=tls-postgresql OPENBLAS_NUM_THREADS=1 $(BIN)/pytest tests/trainer/web/*journey*.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"beltgrade needs Python 3.11 or newer; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing beltgrade into $(VENV); the first time takes a minute or two."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed

$(VENV)/pi/.installed: tests/drivers/requirements.txt | $(BIN)/python
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --target $(@D) --requirement $<
	@touch $@
