PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile
# Bytecode is compiled apart from pip, which uses one core, and without what no test imports.
# A few packages ship files that don't compile.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x 'site-packages/.*/tests/|/transformers/models/(?!auto|gpt2|llama)'
SOURCES := pyproject.toml setup.py $(wildcard src/leanfeed/_kernels/*.pyx src/leanfeed/_kernels/*.h src/leanfeed/_kernels/*.pxi)

.PHONY: demo quick test lint bench fuzz release-check

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

# Even to collect these folders imports a framework.
quick: .venv/test.installed
	$(BIN)/python -m pytest --quiet --numprocesses 2 -m "not (slow or framework or cluster)" \
		$(addprefix --ignore tests/,training search examples feeding/test_torch.py data/test_matrices.py)

# Three workers keep two cores busy, since many tests wait for other processes.
test: .venv/test.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(TESTS)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/test.installed
	$(BIN)/python benchmarks/peers/run.py
	$(BIN)/python benchmarks/simulation.py
	$(if $(LEANFEED_TEST_DATA),$(BIN)/python benchmarks/storing.py $(LEANFEED_TEST_DATA)/tabular,@echo "Set LEANFEED_TEST_DATA for the real tables.")

# The text parser and the store's readers under AddressSanitizer, for SECONDS each.
SECONDS ?= 300
fuzz: .venv/test.installed
	rm -rf build/sanitized
	CFLAGS=-fsanitize=address LDFLAGS=-fsanitize=address \
		$(INSTALL) --no-deps --no-cache-dir --target build/sanitized \
		--config-settings=--build-option="build --build-base build/sanitized/objects --force" .
	LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=build/sanitized \
		$(BIN)/python tests/fuzzing.py $(SECONDS)

release-check:
	PYTHON=$(PYTHON) .ci/release-check $(CHECKS)

# Torch goes first, so that no other package pulls in another build of it.
.venv/torch.installed:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip
	$(INSTALL) torch==2.13.0
	touch $@

# The tests' S3 server needs the boto3 that matches s3fs's botocore, and pip would search for hours.
.venv/test.installed: .venv/boto3.installed
.venv/boto3.installed: .venv/torch.installed
	$(INSTALL) datasets tokenizers "s3fs>=2025.9"
	$(INSTALL) "boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')"
	touch $@

# The kernels are built while the other packages come.
.venv/%.installed: $(SOURCES) .venv/torch.installed
	$(INSTALL) --no-deps --editable . & $(INSTALL) --only-deps ".[$*]" && wait $$!
	$(COMPILE) .venv/lib src tests || true
	touch $@
