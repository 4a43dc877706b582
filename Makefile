PYTHON ?= python$(shell cat .python-version)
# JetPack 6's Python. Without one on the PATH, conda-forge's is installed into .venv-python310.
PYTHON310 ?= $(shell python3.10 -c "import sys; print(sys.executable)" 2>/dev/null)
RUNTIME_TESTS = bundle captioner controls download frames pictures search steady stream async live
ROS_PACKAGES = rclpy rmw-fastrtps-cpp diagnostic-msgs sensor-msgs std-msgs \
	ament-cmake ament-cmake-include-directories ament-cmake-ros-core ament-package \
	rosidl-core-generators rosidl-default-generators rosidl-default-runtime \
	rosidl-typesupport-introspection-c

# Packages are installed without bytecode. With this set, every process would compile PyTorch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-python310 test-ros lint

demo: .venv-demo/.ready
	.venv-demo/bin/python examples/demo.py demo

# A file's tests share their trained models, so each file stays in one process.
test: .venv/.ready .venv-servers/bin/mediamtx
	PATH="$$PATH:$(CURDIR)/.venv-servers/bin" OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-python310: .venv-numpy1/.ready
	.venv-numpy1/bin/python -m pytest $(RUNTIME_TESTS:%=tests/test_%.py)

test-ros: .venv-ros/.ready
	. .venv-ros/bin/activate && export AMENT_PREFIX_PATH=$(CURDIR)/.venv-ros && \
		colcon --log-base .venv-ros/log build --base-paths ros \
			--build-base .venv-ros/build --install-base .venv-ros/install && \
		. .venv-ros/install/setup.sh && python -m pytest -m ros tests/test_ros.py

lint: .venv/.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/python .ci/stubs.py
	.venv/bin/mypy

%/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $*

.venv-demo/.ready: pyproject.toml .venv-demo/pyvenv.cfg
	.venv-demo/bin/pip install --quiet --editable ".[cpu]" scikit-image
	touch $@

.venv/.ready: pyproject.toml .venv/pyvenv.cfg
	.venv/bin/pip install --quiet --no-compile --editable ".[cpu,dev]"
	touch $@

# An S3 and an RTSP server. Without micromamba, their two tests are skipped.
.venv-servers/bin/mediamtx:
	-micromamba create --yes --quiet --prefix $(CURDIR)/.venv-servers --channel conda-forge minio-server mediamtx

# With the oldest PyAV that pyproject.toml allows.
.venv-numpy1/.ready: pyproject.toml
	$(if $(PYTHON310),,micromamba create --yes --quiet --prefix $(CURDIR)/.venv-python310 --channel conda-forge python=3.10)
	$(or $(PYTHON310),.venv-python310/bin/python) -m venv .venv-numpy1
	.venv-numpy1/bin/pip install --quiet --no-compile --editable ".[cpu,video]" "numpy==1.26.*" "av==17.0.0" \
		hypothesis pytest scikit-image
	touch $@

# Community builds of ROS 2, for this test only. They hook every Python start, so they live apart.
.venv-ros/.ready: pyproject.toml .venv-ros/pyvenv.cfg
	.venv-ros/bin/pip install --quiet --no-compile --editable ".[cpu]" hypothesis pytest \
		"cmake<4" colcon-ros $(ROS_PACKAGES:%=ros-%)
	@# These name header folders of the machine that built them.
	sed -i -E 's#;?/opt/python/[^;"]*##g' .venv-ros/share/*/cmake/*_pyExport.cmake
	touch $@
