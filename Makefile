# Any Python will do: it only installs uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install -q --python $(BIN)/python
# The name holds the version, so an environment made by another Python is replaced.
VENV_STAMP := .venv/python-$(strip $(shell cat .python-version))
HAS_ROOT_APT := $(shell [ "$$(id -u)" = 0 ] && command -v apt-get)
# uv's default of 30 seconds is too short for PyTorch through a caching proxy.
export UV_HTTP_TIMEOUT ?= 180
# uv compiles no bytecode, so without a cache every subprocess of the tests would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: app demo test pytest test-windows lint format benchmark demo-model pins chromium

demo: .venv/installed
	$(BIN)/permway demo

app: .venv/installed
	$(BIN)/permway app

# In parallel, since the installers wait for the network and each linter uses one core.
test:
	$(MAKE) -j3 lint pytest

# The workers fill the cores already, and PyTorch's and OpenBLAS's own threads would spin against each other.
pytest: .venv/installed-dev chromium
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Outside CI, since it needs Wine. `.ci/test-windows` lists the packages, and takes other tests as arguments.
test-windows: | $(UV)
	UV=$(UV) .ci/test-windows tests/field/test_windows.py tests/core/test_tables.py tests/poses/test_changing_files.py \
		tests/ballast/test_vanishing_recordings.py

lint: node_modules/installed .venv/installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run -s lint

format: node_modules/installed .venv/installed-dev
	$(BIN)/ruff format .
	npm run -s format

# SAHI's own requirements would bring in a second OpenCV.
benchmark: .venv/installed-dev
	$(INSTALL) -c .ci/constraints.txt fire
	$(INSTALL) -c .ci/constraints.txt --no-deps sahi
	$(BIN)/python -m benchmarks

demo-model: .venv/installed-dev
	$(BIN)/python -m permway.demo.build_model

# Upgrades every pin, except the lines that carry a "# Held:" comment.
pins: | $(VENV_STAMP)
	grep '# Held:' .ci/constraints.txt > .venv/held.txt || true
	$(UV) pip compile -q pyproject.toml --extra dev --no-header --no-annotate -c .venv/held.txt \
		$$(sed 's/^/--no-emit-package=/; s/==.*//' .venv/held.txt) > .venv/resolved.txt
	cat .venv/held.txt .venv/resolved.txt > .ci/constraints.txt

# The page tests use the Chromium on PATH, or else Playwright's own.
chromium: $(if $(HAS_ROOT_APT),,.venv/installed-dev)
	@command -v chromium >/dev/null || if [ -n "$(HAS_ROOT_APT)" ]; \
	then apt-get update -qq && apt-get install -qq -y chromium; else $(BIN)/playwright install chromium; fi

node_modules/installed: package.json
	@node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' 2>/dev/null || \
	{ echo "The page's linters need Node.js 26 or later on PATH. Install it from https://nodejs.org." >&2; exit 1; }
	npm install --loglevel=error
	touch $@

.venv/installed: pyproject.toml $(VENV_STAMP)
	$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml .ci/constraints.txt $(VENV_STAMP)
	$(INSTALL) -c .ci/constraints.txt -e '.[dev]'
	touch $@ .venv/installed

$(VENV_STAMP): | $(UV)
	$(UV) venv -q --clear --seed .venv
	touch $@

# Run outside the clone, where a pyenv shim would demand the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install -q uv
