PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?= --ignore=integration/faults
# One more than the cores of a small machine, since the tests often wait.
WORKERS ?= 3
FIRST_RELEASE := e1e2fda
GPU_LIBRARIES := .cache/gpu-libraries
GPU_PYTHON := PYTHONPATH="$(CURDIR)/$(GPU_LIBRARIES)$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON)

# Programs from conda-forge are kept outside the checkout, and shared between checkouts.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mpsd/tools
CONDA_FORGE := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
CLAIMED := $(shell sed -n 's/.*Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml)
export PATH := $(PATH):$(TOOLS)/kubernetes/bin:$(TOOLS)/kubectl/bin:$(TOOLS)/helm/bin

.PHONY: docs demo test test-faults test-gpu gpu-libraries test-vm chaos bench test-k8s test-slurm test-pythons test-oldest test-newest kubectl lint packages test-packages

demo: $(VENV)/.base
	@$(BIN)/mpsd demo

test: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -n $(WORKERS) $(TESTS)

# Apart, because most of its time goes in waiting out mpsd's deadlines.
test-faults:
	$(MAKE) test TESTS=integration/faults WORKERS=2

# The first run builds the guest's image, which takes root.
test-vm: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m vm integration/vm

packages: $(VENV)/.dev
	$(BIN)/python -m deploy.package

test-packages: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m packages integration/packages

chaos: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m chaos --capture=no integration/faults

# Measures a real install: byte-compiled, not editable, with no development tools beside it.
# For a part of it: make bench BENCH_FLAGS="--rows ready killed --rounds 5"
bench: $(VENV)/.dev
	@integration/fetch-nvidia >&2
	@test -d .cache/bench || $(PYTHON) -m venv .cache/bench
	@.cache/bench/bin/pip install --quiet --disable-pip-version-check '.[dra]' >&2
	@test -x .cache/bench-release/bin/mpsd || { $(PYTHON) -m venv .cache/bench-release && \
		.cache/bench-release/bin/pip install --quiet git+file://$(CURDIR)@$(FIRST_RELEASE) >&2; }
	@$(BIN)/python -m benchmarks --bin .cache/bench/bin --release .cache/bench-release/bin $(BENCH_FLAGS)

# Takes root, and the Debian packages buildah, openssl and socat besides those of test-vm.
test-k8s: $(VENV)/.dev $(TOOLS)/kubernetes/bin/kubelet
	integration/fetch-nvidia --with-containerd
	$(BIN)/pytest -m k8s integration/k8s

# Takes root, like test-vm. It also starts 16 ranks at once, 20 times over.
test-slurm: $(VENV)/.dev
	integration/fetch-nvidia
	$(BIN)/pytest -m slurm integration/test_job.py integration/slurm

# `make test` on the oldest and the newest Python that pyproject.toml claims.
test-pythons: test-oldest test-newest
test-oldest: $(TOOLS)/python$(firstword $(CLAIMED))/bin/python
test-newest: $(TOOLS)/python$(lastword $(CLAIMED))/bin/python
test-oldest test-newest:
	$(MAKE) test PYTHON=$< VENV=.venv-$(notdir $(<:/bin/python=))

# For the tests that render deploy/, on a machine that has no kubectl and helm.
kubectl: $(TOOLS)/kubectl/bin/kubectl $(TOOLS)/helm/bin/helm

# On a node with a GPU and its driver's MPS programs. Changes no setting of the GPU.
# For a node with no network, run `make gpu-libraries` elsewhere and copy the whole checkout.
test-gpu:
	@$(GPU_PYTHON) -c 'import anyio, h11, prometheus_client, psutil, pynvml, pytest, sdnotify, yaml' \
		2>/dev/null || $(MAKE) gpu-libraries
	$(GPU_PYTHON) -m pytest -m gpu --verbose integration/gpu

gpu-libraries: $(VENV)/.base
	$(BIN)/pip install --quiet --upgrade --target $(GPU_LIBRARIES) . pytest

docs: $(VENV)/.base
	$(BIN)/python docs/generate.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(TOOLS)/python%/bin/python:
	$(CONDA_FORGE) $(TOOLS)/python$* python=$*

$(TOOLS)/kubectl/bin/kubectl:
	$(CONDA_FORGE) $(TOOLS)/kubectl kubernetes-client

$(TOOLS)/helm/bin/helm:
	$(CONDA_FORGE) $(TOOLS)/helm kubernetes-helm

$(TOOLS)/kubernetes/bin/kubelet:
	$(CONDA_FORGE) $(TOOLS)/kubernetes etcd kubernetes-helm \
		kubernetes-client=1.34 kubernetes-node=1.34 kubernetes-server=1.34
