# Each target first installs what it needs: system packages with apt, and Python packages in $(VENV).
BUILD ?= build/release
VENV ?= .venv
# TensorFlow has its own, since it pins the versions of protobuf and NumPy.
TENSORFLOW_VENV ?= $(VENV)/tensorflow
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 900
# Where the benchmark's models are exported.
KILN_MODELS ?= $(abspath build/models)

KILN := $(abspath $(BUILD)/bin/kiln)
PYTHON := $(VENV)/bin/python
SETUP := VENV=$(VENV) scripts/setup.sh
COMPARE := $(PYTHON) bench/compare.py --kiln $(KILN) --models $(KILN_MODELS) --build-option=--timing-cache=build/bench/timings
PLANTED := PYTHONPATH=$(BUILD)/python $(PYTHON) bench/planted_faults.py --kiln $(KILN) --models $(KILN_MODELS)
DEMO := examples/digits
CXX_FILES = $(shell find cli examples include python src tests -regex '.*\.\(c\|cpp\|cu\|cuh\|h\|hpp\)')
OLDEST_X86 := qemu-x86_64 -cpu Nehalem
in_shards = seq 0 $$(($(JOBS) - 1)) | xargs -P0 -I% env GTEST_TOTAL_SHARDS=$(JOBS) GTEST_SHARD_INDEX=% $(1) \
  --gtest_filter='Cpu.*' --gtest_brief=1
FUZZ_FLAGS := -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
configure_sanitized = @test -f $(1)/build.ninja || cmake -S . -B $(1) -G Ninja -DCMAKE_CXX_COMPILER=clang++-19 \
  -DCMAKE_C_COMPILER=clang-19 -DCMAKE_CXX_FLAGS='-O1 -gline-tables-only -w $(2)' -DKILN_COMMAND=OFF -DKILN_BATCH=ON
export KILN KILN_MODELS

.PHONY: all python demo test test-all test-emulated test-threads fuzz lint format bench install packages windows clean
.NOTPARALLEL:

all:
	@$(SETUP) build
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release -DKILN_PRECOMPILE=ON -DKILN_BATCH=ON
	ninja -C $(BUILD) -j$(JOBS)

# The package kilnrt, importable from $(BUILD)/python.
python: all
	@$(SETUP) python
	@cmake -B $(BUILD) -DKILN_PYTHON=$(abspath $(PYTHON)) >/dev/null
	ninja -C $(BUILD) -j$(JOBS) kilnrt

demo: all
	$(KILN) build $(DEMO)/digits.onnx -o $(BUILD)/digits.plan
	$(KILN) run $(BUILD)/digits.plan --input $(DEMO)/seven.png --labels $(DEMO)/labels.txt --json \
	  | python3 $(DEMO)/check.py
	$(KILN) run $(BUILD)/digits.plan --input $(DEMO)/seven.png --labels $(DEMO)/labels.txt

test: python
	@$(SETUP) test
	ninja -C $(BUILD) -j$(JOBS) tests
	ctest --test-dir $(BUILD) -j$(JOBS) --output-on-failure
	$(PYTHON) -m pytest -q -rs

test-all: test packages windows
	@$(SETUP) large
	@$(SETUP) ray
	@$(SETUP) wine
	$(PYTHON) -m pytest -q -rs -m large
	@VENV=$(TENSORFLOW_VENV) scripts/setup.sh tensorflow
	$(TENSORFLOW_VENV)/bin/python -m pytest -q -rs tests/with_tensorflow
	$(MAKE) test-emulated test-threads

# On an x86 machine: the CPU's kernels on Arm, and on the oldest x86 processor that Kiln supports.
test-emulated: all
	@$(SETUP) emulated
	ninja -C $(BUILD) -j$(JOBS) kernels_tests
	$(OLDEST_X86) $(KILN) run $(DEMO)/digits.onnx --device cpu --input $(DEMO)/seven.png --labels $(DEMO)/labels.txt --json \
	  | python3 $(DEMO)/check.py
	$(call in_shards,$(OLDEST_X86) $(BUILD)/bin/kernels_tests)
	@test -f build/arm64/build.ninja || cmake -S . -B build/arm64 -G Ninja --toolchain cmake/arm64.cmake \
	  -DCMAKE_CXX_FLAGS=-O1 -DKILN_COMMAND=OFF -DKILN_PRECOMPILE=ON -DKILN_BATCH=ON
	ninja -C build/arm64 -j$(JOBS) kernels_tests
	$(call in_shards,qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm64/bin/kernels_tests)

# Contexts that run at once, and the pool, under ThreadSanitizer. Its operator new takes the place of the tests' own.
test-threads: all
	@$(SETUP) sanitizers
	$(call configure_sanitized,build/threads,-fsanitize=thread)
	@cmake -B build/threads -DCMAKE_EXE_LINKER_FLAGS=-Wl,-z,muldefs >/dev/null
	ninja -C build/threads -j$(JOBS) runtime_tests cpu_tests variants_tests
	ctest --test-dir build/threads -R '^(runtime|cpu|variants)$$' --output-on-failure

# libFuzzer on each reader, for FUZZ_SECONDS, under AddressSanitizer and UndefinedBehaviorSanitizer.
fuzz: all
	@$(SETUP) sanitizers
	@$(SETUP) test
	$(call configure_sanitized,build/readers,$(FUZZ_FLAGS))
	ninja -C build/readers -j$(JOBS) fuzz_readers
	$(PYTHON) tests/readers/campaign.py build/readers --kiln $(KILN) --seconds $(FUZZ_SECONDS) --jobs $(JOBS)

lint: python
	@$(SETUP) lint
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	$(PYTHON) scripts/tidy.py $(BUILD) --jobs $(JOBS)

format:
	@$(SETUP) lint
	@clang-format-19 -i $(CXX_FILES)
	$(PYTHON) -m ruff check --fix-only
	$(PYTHON) -m ruff format

# The GPU's table is left as it is on a machine without one.
bench: python
	@$(SETUP) bench
	rm -rf build/bench && mkdir -p build/bench
	$(COMPARE) cpu --rounds 9 --record build/bench/cpu.jsonl
	$(PYTHON) bench/tables.py cpu build/bench/cpu.jsonl
	PYTHONPATH=$(BUILD)/python $(PYTHON) bench/footprint.py --kiln $(KILN) --models $(KILN_MODELS)
	$(PYTHON) bench/compare_applications.py --kiln $(KILN) --models $(KILN_MODELS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) bench/preprocessing.py cpu
	PYTHONPATH=$(BUILD)/python $(PYTHON) bench/compare_inside_pytorch.py cpu resnet50:1
	$(PYTHON) bench/compare_int8.py cpu --kiln $(KILN) --models $(KILN_MODELS)
	PYTHONPATH=$(BUILD)/python $(PYTHON) bench/int8_accuracy.py --kiln $(KILN) --models $(KILN_MODELS)
	ninja -C $(BUILD) -j$(JOBS) planted_diff
	$(PLANTED) && $(PLANTED) --healthy
	@VENV=$(TENSORFLOW_VENV) scripts/setup.sh tensorflow
	$(TENSORFLOW_VENV)/bin/python bench/compare_tensorflow.py --kiln $(KILN)
	PYTHONPATH=$(BUILD)/python $(TENSORFLOW_VENV)/bin/python bench/compare_inside_tensorflow.py
	if $(PYTHON) -c 'import torch; raise SystemExit(not torch.cuda.is_available())'; then \
	  $(PYTHON) bench/peers_gpu.py build/bench/peers.jsonl default && \
	  $(COMPARE) cuda --peers build/bench/peers.jsonl --rounds 3 --record build/bench/cuda.jsonl && \
	  $(PYTHON) bench/tables.py cuda build/bench/cuda.jsonl && \
	  $(PYTHON) bench/compare_int8.py cuda --kiln $(KILN) --models $(KILN_MODELS) && \
	  $(PYTHON) bench/deployment.py --kiln $(KILN) --models $(KILN_MODELS) && \
	  PYTHONPATH=$(BUILD)/python $(PYTHON) bench/compare_inside_pytorch.py cuda && \
	  $(PYTHON) bench/plugin_overhead.py --kiln $(KILN) && \
	  $(PYTHON) bench/preprocessing.py cuda --kiln $(KILN); \
	fi

install: all
	cmake --install $(BUILD) --strip $(if $(PREFIX),--prefix $(PREFIX))

# A .tar.gz, a .deb, an sdist and a wheel, in build/packages.
packages: all
	@$(SETUP) packages
	cpack --config $(BUILD)/CPackConfig.cmake -B build/packages
	$(PYTHON) -m build --outdir build/packages

# A zip for 64-bit Windows, in build/packages.
windows:
	@$(SETUP) windows
	@test -f build/windows/build.ninja || cmake -S . -B build/windows -G Ninja --toolchain cmake/mingw.cmake \
	  -DCMAKE_BUILD_TYPE=Release -DKILN_TESTS=OFF -DKILN_BATCH=ON
	ninja -C build/windows -j$(JOBS)
	cpack --config build/windows/CPackConfig.cmake -B build/packages

clean:
	rm -rf $(BUILD)
