# make run    open the app on the simulated demo (DEMO_OPTIONS="--port 8600" passes options on)
# make test   run the tests, in Chromium too
# make test-fast   run the tests that are not marked slow
# make lint   check style, types and the layer order (needs Node.js 26 for the JavaScript)
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
# The workers already fill the cores, where the libraries' own threads would only spin while they wait.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 TF_NUM_INTRAOP_THREADS=1
# Files run in directory order, which starts the longest ones, the browser's, first.
PYTEST := $(ONE_THREAD) \
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder
HAS_CHROMIUM := [ -n "$$GBM_CHROMIUM" ] || \
	command -v chromium-headless-shell || command -v chromium || command -v chromium-browser
# The tests start many processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-fast lint chromium debian-chromium requirements

run: .venv/installed
	$(BIN)/gbm demo $(DEMO_OPTIONS)

test: .venv/installed-dev chromium
	$(PYTEST)

test-fast: .venv/installed-dev
	$(PYTEST) -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes @biomejs/biome@2.6.13 ci --error-on-warnings

# An environment of another Python is replaced.
$(BIN)/python$(VERSION):
	$(PYTHON) -m venv --clear .venv

.venv/installed: requirements.txt pyproject.toml $(BIN)/python$(VERSION)
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

# uv installs several times faster than pip. `make run` keeps pip, which follows a site's mirror settings.
.venv/installed-dev: requirements.txt requirements-dev.txt pyproject.toml $(BIN)/python$(VERSION)
	$(BIN)/python -m pip install --constraint requirements-dev.txt uv
	$(BIN)/uv pip install --python $(BIN)/python -r requirements.txt -r requirements-dev.txt -e .
	touch .venv/installed $@

chromium: .venv/installed-dev debian-chromium
	@$(HAS_CHROMIUM) || $(BIN)/playwright install --only-shell chromium

debian-chromium:
	@$(HAS_CHROMIUM) || [ "$$(id -u)" != 0 ] || { apt-get update && DEBIAN_FRONTEND=noninteractive \
		apt-get install -y --no-install-recommends chromium-headless-shell; } || true

# Pins for every platform, at the latest releases that pyproject.toml allows.
COMPILE := $(BIN)/uv pip compile -q pyproject.toml --universal --python-version $(VERSION) \
	--fork-strategy fewest --upgrade --no-header --no-annotate
requirements: .venv/installed-dev
	$(COMPILE) --all-extras -o .venv/every-pin.txt
	$(COMPILE) --extra formats -c .venv/every-pin.txt -o requirements.txt
	grep -vxFf requirements.txt .venv/every-pin.txt > requirements-dev.txt
