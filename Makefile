PYTHON ?= python3
BIN := .venv/bin
UV ?= $(shell command -v uv || echo $(BIN)/uv)
INSTALLED := .venv/.installed
PEERS_INSTALLED := .venv/.installed-bench
DJANGO_LTS := .venv/django-lts/.installed
NODE_PG := .venv/node/.installed

.PHONY: demo test fuzz lint bench chaos soak lock postgres clients

demo: postgres
	@$(BIN)/mailer demo $(ARGS)

test: postgres clients
	$(BIN)/pytest -n 4 -ra $(ARGS)

# The property tests of our own parsers, with fresh random input. EXAMPLES is for each property.
EXAMPLES ?= 15000
fuzz: $(INSTALLED)
	FUZZ_EXAMPLES=$(EXAMPLES) $(BIN)/pytest tests/fuzz --timeout 0 --hypothesis-show-statistics $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Beside its peers, in about ten minutes. ARGS=--help names the parts, and the other benchmarks.
bench: postgres $(PEERS_INSTALLED)
	@$(BIN)/python -m tests.benchmarks $(ARGS)

soak: postgres
	@$(BIN)/python -m tests.soak $(ARGS)

# ARGS="--seed N --seeds K --messages M"
chaos: postgres
	@$(BIN)/python -m tests.chaos $(ARGS)

# Run after changing the dependencies in pyproject.toml. ARGS=--upgrade also moves the existing pins.
lock: | $(BIN)/pip
	@test -x "$(UV)" || $(BIN)/pip install --quiet uv
	$(UV) pip compile pyproject.toml --quiet --extra dev --extra bench --universal --python-version 3.15 \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

postgres: $(INSTALLED)
	@$(BIN)/python scripts/install_postgres.py

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	@echo "Installing Python packages into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable ".[dev]"
	@touch $@

$(PEERS_INSTALLED): $(INSTALLED)
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable ".[bench]"
	@touch $@

# What the tests run beside the packages in .venv: Django's LTS, and node-pg if there is a Node.js.
clients: $(DJANGO_LTS) $(if $(shell command -v npm),$(NODE_PG))

$(DJANGO_LTS): $(INSTALLED)
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --upgrade --target $(@D) "django~=5.2.0"
	@touch $@

$(NODE_PG): | $(BIN)/pip
	@npm install --silent --no-audit --no-fund --prefix $(@D) pg@8
	@touch $@

$(BIN)/pip:
	@$(PYTHON) scripts/create_venv.py .venv
