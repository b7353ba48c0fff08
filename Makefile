# Every target but gpu-check sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(if $(filter /%,$(VENV)),,$(CURDIR)/)$(VENV)/bin

.PHONY: demo test lint docs bench gpu-check install-check

demo: $(VENV)/.installed
	"$(BIN)/torch-boost" demo $(ARGS)

test: $(VENV)/.installed-dev
	"$(BIN)/python" -m pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Writes build/docs/index.html. Any warning, such as a broken link or anchor, fails the build.
docs: $(VENV)/.installed-docs
	rm -rf build/docs
	"$(BIN)/python" -m sphinx --quiet --fail-on-warning --conf-dir docs/site . build/docs $(ARGS)

bench: $(VENV)/.installed-bench
	"$(BIN)/python" -m experiments.benchmarks $(ARGS)

# Uses the torch that $(PYTHON) already has, since a CUDA machine may reach no registry.
gpu-check:
	$(PYTHON) -m experiments.benchmarks.gpu.check $(ARGS)

# Checks the last commit. Each copy goes into a venv of its own, which borrows only the dependencies from $(VENV):
# a folder named in a .pth file does not have its own .pth files run, so the editable install stays out.
# The two run side by side, since each compiles the kernels.
install-check: $(VENV)/.installed-dev
	set -eu; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; cd "$$work"; \
	site='import sysconfig; print(sysconfig.get_path("purelib"))'; \
	git clone --quiet "$(CURDIR)" source; \
	"$(BIN)/python" -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }; \
	check() { \
		"$(BIN)/python" -m venv --without-pip "$$1" && \
		"$(BIN)/python" -m pip --python "$$1/bin/python" install --quiet --no-deps "$$2" && \
		"$(BIN)/python" -c "$$site" > "$$("$$1/bin/python" -c "$$site")/dependencies.pth" && \
		"$$1/bin/python" -c 'import sys, torch_boost as tb; assert tb.__file__.startswith(sys.prefix), tb.__file__' && \
		OMP_NUM_THREADS=1 "$$1/bin/torch-boost" demo --rows 20000; \
	}; \
	check from-wheel dist/*.whl & wheel=$$!; \
	check from-git "git+file://$$work/source"; \
	wait $$wheel

# torch goes in first, so that the package's own wider range does not pick another release.
$(VENV)/.installed: pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet torch==2.13.0
	"$(BIN)/python" -m pip install --quiet -e .
	touch "$@"

$(VENV)/.installed-%: $(VENV)/.installed
	"$(BIN)/python" -m pip install --quiet -e ".[$*]"
	touch "$@"
