PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The accelerator's extra: cuda, cuda12, tpu, or nothing. CUDA 13 needs driver 580, and compute
# capability 7.5 in every GPU. A driver too old to tell the capability is too old for CUDA 13.
NVIDIA = nvidia-smi --format=csv,noheader 2>/dev/null --query-gpu
CUDA := $(shell $(NVIDIA)=driver_version | grep -q '^[0-9]' && $(NVIDIA)=driver_version,compute_cap \
	| awk -F, '$$1 + 0 >= 580 && $$2 + 0 >= 7.5 { new++ } END { print NR && new == NR ? "cuda" : "cuda12" }')
TPU := $(shell grep -sl 0x1ae0 /sys/bus/pci/devices/*/vendor | sed 's/vendor$$/device/' \
	| xargs grep -slE '0x00(27|56|5e|62|63|6f|76)' /dev/null)
ACCELERATOR ?= $(or $(CUDA),$(if $(TPU),tpu))
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := -m pytest -q -n auto --maxprocesses 4 --dist worksteal
# Tests start many processes, which should not each compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-long launches lint bench accelerator

setup: $(VENV)/.core

demo: setup
	@out=runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/jaxrl train dqn cartpole --out $$out && \
	$(BIN)/jaxrl render $$out --out $$out/policy.gif >/dev/null && \
	echo "Look at $$out/curve.png and $$out/policy.gif"

test: $(VENV)/.extra-test
	$(BIN)/python $(PYTEST) $(ARGS)

# The tests that start processes, train to a score or compile for long.
test-long:
	$(MAKE) test ARGS="-m slow"

lint: $(VENV)/.extra-test $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup .venv-plain/.installed .venv-rejax/.installed .venv-mctx/.installed
	$(BIN)/python -m benchmarks $(ARGS)

# What to measure first on a GPU or TPU. After the installs it takes ten minutes at most.
accelerator: $(VENV)/.extra-gymnax .venv-plain/.installed
	$(BIN)/python -m benchmarks.accelerator $(ARGS)

# Compiles every preset for an H100, which need not be there, and interprets the fused learner.
# PYTHON must be 3.12 or later.
launches: .venv-offline-gpu/.installed
	JAX_PLATFORMS=cpu .venv-offline-gpu/bin/python $(PYTEST) -m offline_gpu $(ARGS)

# gymnax asks for an older JAX than this compiler needs, but traces under it.
.venv-offline-gpu/.installed: pyproject.toml
	$(PYTHON) -m venv .venv-offline-gpu
	.venv-offline-gpu/bin/python -m pip install --quiet --disable-pip-version-check \
		-e ".[offline-gpu,brax,gymnasium,pgx]" pytest pytest-xdist seaborn
	.venv-offline-gpu/bin/python -m pip install --quiet --disable-pip-version-check --no-deps gymnax==1.1.0
	@touch $@

$(VENV)/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxrl needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e ".$(if $(ACCELERATOR),[$(ACCELERATOR)])"
	@touch $@

# An extra may change JAX's version, and the accelerator's plugin must change with it.
$(VENV)/.extra-%: $(VENV)/.core
	$(INSTALL) -e ".[$*$(ACCELERATOR:%=,%)]"
	@touch $@

# Each family of peers has an environment of its own, since their requirements conflict.
.venv-%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check -r $< \
		$(if $(ACCELERATOR),"jax[$(ACCELERATOR:cuda=cuda13)]")
	@touch $@
