# Each target works as the first command in a fresh checkout: scripts/with-env creates the
# environments under .env/, and CMake does the building.
PREFIX ?= $(HOME)/.local
FUZZ_SECONDS ?= 600
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

RUN := scripts/with-env
DEV := scripts/with-env --dev
BUILD := $(RUN) cmake --build --parallel $(JOBS) --preset
CXX_FILES = $(shell find bench examples include src tests -name '*.cpp' -o -name '*.[ch]')
QUICK_TESTS := backend cli layers parts pretrained python_state training

.PHONY: build cuda python demo check test test-pip test-pip-suite sanitize fuzz lint-quick lint format docs bench gpu-check install dist wheel clean
.NOTPARALLEL:

build: build/release/build.ninja
	$(BUILD) release --target gradatim-cli

# Configuring again finds cuDNN's front end, so that the program is built with the wrapper.
cuda:
	$(RUN) --cuda cmake --preset release
	$(BUILD) release --target gradatim-cli

python: build/release/build.ninja
	$(DEV) cmake --preset release -DGRADATIM_BUILD_PYTHON=ON
	$(BUILD) release --target gradatim_python

demo: build/release/build.ninja
	$(BUILD) release --target gradatim-demo
	$(RUN) gradatim-demo

test: python
	$(BUILD) release
	$(DEV) ctest --preset release

check: python lint-quick
	$(BUILD) release
	$(DEV) ctest --preset quick
	$(DEV) pytest -q $(QUICK_TESTS:%=tests/python/test_%.py)

# Building first fills ccache for pip's builds. The two Pythons run side by side.
test-pip: python
	$(BUILD) release
	printf '%s\n' conda system | xargs -n 1 -P $(JOBS) $(DEV) pytest -q tests/python/test_wheel.py -k

test-pip-suite: python
	$(BUILD) release
	GRADATIM_TEST_WHOLE_SUITE=1 $(DEV) pytest -s tests/python/test_wheel.py -k the_suite

# Building the release first fills ccache with all that is not instrumented.
sanitize: python
	$(BUILD) release
	$(DEV) cmake --preset sanitize
	$(BUILD) sanitize
	$(RUN) ctest --preset sanitize

fuzz:
	$(DEV) scripts/fuzz $(FUZZ_SECONDS) $(READERS)

lint-quick:
	@$(DEV) clang-format --dry-run --Werror $(CXX_FILES)
	$(DEV) ruff check
	$(DEV) ruff format --check
	$(DEV) mypy

lint: python lint-quick
	$(DEV) cmake --preset lint
	$(DEV) run-clang-tidy -quiet -j $(JOBS) -p build/lint \
	  -source-filter '(?!.*(nanobind|build/lint/(?!.*/Unity/)|/doc_))'

format:
	@$(DEV) clang-format -i $(CXX_FILES)
	$(DEV) ruff format

# The variable turns off a notice about MkDocs 2, which environment-docs.yml rules out.
docs:
	NO_MKDOCS_2_WARNING=1 $(RUN) --docs mkdocs build

bench: python
	$(BUILD) release --target gradatim-bench gradatim-cli
	$(DEV) python bench/compare.py $(WORKLOADS)

# The development environment has cuDNN's front end.
gpu-check: python
	$(BUILD) release --target gradatim-cli gradatim-bench cuda_test ops_test fuzz_test
	$(RUN) scripts/pack-gpu-check build/gpu-check

install: build
	$(RUN) cmake --install build/release --prefix "$(PREFIX)"
	$(RUN) cmake --install build/release --prefix "$(PREFIX)" --component nvidia

dist: build
	$(RUN) scripts/dist build/dist

wheel:
	$(DEV) python -m pip wheel --no-deps --wheel-dir build/dist .

clean:
	rm -rf build

build/%/build.ninja: CMakePresets.json environment.yml environment-cuda-headers.yml
	$(RUN) cmake --preset $*
	@touch $@
