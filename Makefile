PYTHON ?= python3
BIN := .venv/bin
# Most of an evaluation is one process importing torch, so two tests at a time fill two cores.
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

.PHONY: setup demo lint test test-slow test-exhaustive gpu-kit test-gpu

setup: .venv/.installed .venv/.programs

# Where they can't be installed, the tests that need them skip.
.venv/.programs: tests/programs.txt | .venv/.installed
	@.ci/install || true
	@touch $@

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: setup
	$(BIN)/stepjudge run local_test/train_pp.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: setup
	$(PYTEST) -m "not (slow or exhaustive or gpu)"

test-slow: setup
	$(PYTEST) -m "slow and not exhaustive"

test-exhaustive: setup
	$(PYTEST) -m exhaustive

# The GPU host's Python, which the kit is made for.
KIT_PYTHON = 3.12
KIT_PLATFORMS = manylinux_2_28_x86_64 manylinux_2_17_x86_64 manylinux2014_x86_64

gpu-kit: setup
	rm -rf gpu-kit
	$(BIN)/pip install --quiet --no-compile --target gpu-kit --only-binary :all: \
		--python-version $(KIT_PYTHON) $(KIT_PLATFORMS:%=--platform %) -r tests/gpu/kit.txt

DEVICE = cuda
PART =
REPORT = proof-$(DEVICE).json
PROOF = -m tests.gpu.proof --device $(DEVICE) --report "$(REPORT)" $(PART)

# With a kit and no .venv, the proof runs on the host's own Python and torch.
ifeq ($(wildcard gpu-kit .venv/.installed),gpu-kit)
test-gpu:
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/gpu-kit$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) $(PROOF)
else
test-gpu: setup
	$(BIN)/python $(PROOF)
endif
