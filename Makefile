# A wrapper around CMake. docs/building.md explains the targets and switches.

# Darknet's switches, to be set here or on the command line. Empty means "if it is installed".
GPU ?=
CUDNN ?=
CUDNN_HALF ?=
OPENCV ?=
GLOO ?=
DEBUG = 0
# GPU architectures, as "75 86" or in Darknet's -gencode form. Empty means the GPUs present, or else a general set.
ARCH =
# The library is always built. This adds the examples, including uselib.
LIBSO = 0
# AVX, OPENMP and USE_CPP are accepted and change nothing: their features are always enabled.

BUILD = build
JOBS ?= $(shell nproc)
WERROR = 0
SANITIZE =
TESTS = 0
SIM = 0
# OFF lints each source alone, which is slower and also finds missing includes.
LINT_UNITS = ON

ifneq ($(filter 1,$(ZED_CAMERA) $(ZED_CAMERA_v2_8)),)
$(error ZED cameras are not supported; build without ZED_CAMERA)
endif
$(foreach name,GPU CUDNN CUDNN_HALF OPENCV GLOO DEBUG,$(if $(filter-out 0 1,$($(name))),$(error $(name) must be 0 or 1)))

# Without an NVIDIA driver, the quickstart skips the CUDA backend, which takes longer to compile than everything else.
ifeq ($(MAKECMDGOALS)$(GPU)$(CUDNN)$(CUDNN_HALF)$(wildcard /proc/driver/nvidia /dev/dxg /dev/nvmap),quickstart)
GPU = 0
endif

to_cmake_switch = $(if $(filter 1,$(1)),ON,$(if $(filter 0,$(1)),OFF,AUTO))
OPTIONS = -DCMAKE_BUILD_TYPE=$(if $(filter 1,$(DEBUG)),Debug,Release) \
          -DNIGHTJAR_CUDA=$(call to_cmake_switch,$(GPU)) \
          -DNIGHTJAR_CUDNN=$(call to_cmake_switch,$(CUDNN) $(filter 1,$(CUDNN_HALF))) \
          -DNIGHTJAR_CUDA_ARCHITECTURES="$(ARCH)" \
          -DNIGHTJAR_SIM=$(call to_cmake_switch,$(SIM)) \
          -DNIGHTJAR_OPENCV=$(call to_cmake_switch,$(OPENCV)) \
          -DNIGHTJAR_GLOO=$(call to_cmake_switch,$(GLOO)) \
          -DNIGHTJAR_TESTS=$(call to_cmake_switch,$(TESTS)) \
          -DNIGHTJAR_EXAMPLES=$(if $(filter 1,$(LIBSO)),ON,OFF) \
          -DNIGHTJAR_SANITIZE=$(SANITIZE) \
          -DCMAKE_COMPILE_WARNING_AS_ERROR=$(call to_cmake_switch,$(WERROR)) \
          $(if $(filter-out default,$(origin CXX)),-DCMAKE_CXX_COMPILER=$(CXX)) \
          $(if $(filter-out default,$(origin CC)),-DCMAKE_C_COMPILER=$(CC)) $(CMAKE_FLAGS)
SHAPES = $(BUILD)/shapes
MAKEFLAGS += --no-print-directory

.PHONY: all configure deps quickstart packages gpu-bundle windows arm64 sim test test-long lint clean
.NOTPARALLEL:

all: configure
	@cmake --build $(BUILD) --parallel $(JOBS)
ifeq ($(BUILD),build)
	@ln -sf build/darknet build/libdarknet.so build/libdarknet.so.0 $(if $(filter 1,$(LIBSO)),build/uselib) .
endif

# It always runs, so that a changed switch or a newly installed package takes effect.
configure:
	@cmake -S . -B $(BUILD) --log-level=WARNING $(OPTIONS)

deps:
	@scripts/install-deps.sh build

quickstart: deps all
	@cmake --build $(BUILD) --parallel $(JOBS) --target make_shapes
	$(BUILD)/make_shapes $(SHAPES) 1000
	$(BUILD)/darknet detector train $(SHAPES)/shapes.data cfg/shapes.cfg -seed 1 -dont_show
	$(BUILD)/darknet detector test $(SHAPES)/shapes.data cfg/shapes.cfg $(SHAPES)/backup/shapes_final.weights \
	    $(SHAPES)/valid/0000.jpg -dont_show
	$(BUILD)/darknet detector map $(SHAPES)/shapes.data cfg/shapes.cfg $(SHAPES)/backup/shapes_final.weights
	@echo "The detections are in predictions.jpg, and the loss is in chart.png."

packages:
	@scripts/install-deps.sh build packages
	@$(MAKE) all
	cpack --config $(BUILD)/CPackConfig.cmake

gpu-bundle:
	@test -d "$(NIGHTJAR_TEST_DATA)" || { echo "Set NIGHTJAR_TEST_DATA to the directory of the test data." >&2; exit 1; }
	@scripts/install-deps.sh build bundle
	@$(MAKE) all GPU=1 GLOO=1
	@cmake --build $(BUILD) --parallel $(JOBS) --target ptx_builds
	scripts/build-gpu-bundle.sh $(BUILD) "$(NIGHTJAR_TEST_DATA)"

windows:
	scripts/build-windows.sh $(BUILD)/windows

arm64:
	OPENCV=$(OPENCV) JOBS=$(JOBS) scripts/build-arm64.sh $(BUILD)/arm64 -DCMAKE_COMPILE_WARNING_AS_ERROR=$(call to_cmake_switch,$(WERROR)) $(CMAKE_FLAGS)

sim:
	@scripts/install-deps.sh build test
	@$(MAKE) configure SIM=1
	@cmake --build $(BUILD) --parallel $(JOBS) --target sim

test:
	@scripts/install-deps.sh build test
	@$(MAKE) all TESTS=1
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS) --label-exclude long

test-long:
	@scripts/install-deps.sh build test packages bundle wine opencv live fuzz arm64
	@$(MAKE) arm64
	@$(MAKE) all TESTS=1
	ctest --test-dir $(BUILD) --verbose --label-regex long
	scripts/fuzz.sh $(BUILD)/fuzz
	FOLLOW_LIBRARY=1 $(MAKE) lint LINT_UNITS=OFF

# It has its own build directory, so that it can run during a build.
lint:
	@scripts/install-deps.sh build test lint
	@$(MAKE) configure TESTS=1 BUILD=$(BUILD)/lint CMAKE_FLAGS="$(CMAKE_FLAGS) -DCMAKE_UNITY_BUILD=$(LINT_UNITS)"
	scripts/lint.sh $(BUILD)/lint

clean:
	rm -rf $(BUILD) darknet libdarknet.so libdarknet.so.0 uselib
