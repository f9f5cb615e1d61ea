"""Each way to install Kiln, tried outside the checkout. All but the first need `make packages`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import DEMO, DIGITS, ROOT

READ_SEVEN = ("run", DIGITS, "--device", "cpu", "--input", DEMO / "seven.png", "--labels", DEMO / "labels.txt")
USE = """
import kilnrt, numpy, sys
engine = kilnrt.build(sys.argv[1], device="cpu", effort=0)
print(len(engine.run(numpy.zeros((1, *engine.inputs[0].shape[1:]), "f4"))))
"""
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user CXX)
find_package(Kiln 0.1 REQUIRED)
add_executable(classify classify.cpp)
target_compile_features(classify PRIVATE cxx_std_20)
target_link_libraries(classify PRIVATE Kiln::kiln)
add_library(old OBJECT old.cpp)
target_link_libraries(old PRIVATE Kiln::tensorrt)
"""


def output_of(*words, **variables):
    """Without the build tree's package, and with the user's own caches of pip and ccache."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "XDG_CACHE_HOME")}
    done = subprocess.run(words, capture_output=True, text=True, env=environment | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def package(pattern):
    found = sorted((ROOT / "build/packages").glob(pattern))
    return found[-1] if found else pytest.skip("needs `make packages`")


def assert_reads_seven(*command):
    assert "seven" in output_of(*command, *READ_SEVEN).splitlines()[1]


def test_a_cmake_project_finds_an_installation_that_was_moved(kiln):
    build = kiln.path.parent.parent
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("the command under test is not in a build folder")
    output_of("cmake", "--install", build, "--prefix", Path("first").absolute())
    prefix = Path("first").rename("moved").absolute()
    Path("CMakeLists.txt").write_text(PROJECT)
    Path("old.cpp").write_text("#include <NvInferVersion.h>\n")
    shutil.copy(prefix / "share/doc/kiln/examples/classify.cpp", ".")
    output_of("cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    assert output_of("build/classify", DIGITS, "m.plan", DEMO / "seven.png").startswith("class 7,")


@pytest.mark.large
def test_the_archive_serves_pkg_config():
    shutil.unpack_archive(package("kiln-*-linux-*.tar.gz"))
    (prefix,) = Path.cwd().glob("kiln-*")
    assert_reads_seven(prefix / "bin/kiln")
    flags = output_of("pkg-config", "--cflags", "--libs", "kiln", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig").split()
    output_of("g++", "-std=c++20", prefix / "share/doc/kiln/examples/classify.cpp", *flags)
    answer = output_of("./a.out", DIGITS, "m.plan", DEMO / "seven.png", LD_LIBRARY_PATH=f"{prefix}/lib")
    assert answer.startswith("class 7,")


@pytest.mark.large
def test_the_debian_package_needs_only_the_runtimes():
    output_of("dpkg-deb", "--extract", package("kiln_*.deb"), "root")
    assert_reads_seven("root/usr/bin/kiln")
    needs = output_of("dpkg-deb", "--field", package("kiln_*.deb"), "Depends").split(",")
    assert {need.split()[0] for need in needs} == {"libc6", "libgcc-s1", "libstdc++6"}


@pytest.mark.large
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_the_package_and_the_command(source):
    """The wheel is built from the sdist, and so stands for both."""
    output_of(sys.executable, "-m", "venv", "venv")
    output_of("venv/bin/pip", "install", package("kilnrt-*.whl") if source == "wheel" else f"git+{ROOT.as_uri()}")
    installed = {line.split()[0].split("==")[0] for line in output_of("venv/bin/pip", "freeze").splitlines()}
    assert installed == {"kilnrt", "numpy", "simplejpeg"}
    assert output_of("venv/bin/python", "-c", USE, DIGITS) == "1\n"
    assert_reads_seven("venv/bin/kiln")
    assert_reads_seven("venv/bin/python", "-m", "kilnrt")
    (folder,) = Path("venv").glob("lib/*/site-packages/kilnrt")
    assert {"py.typed", "_native.pyi", "libkiln.so.0", "notices"} <= {path.name for path in folder.iterdir()}


@pytest.mark.large
def test_the_extra_brings_nvrtc():
    output_of(sys.executable, "-m", "venv", "venv")
    output_of("venv/bin/pip", "install", f"{package('kilnrt-*.whl')}[cuda]")
    assert "site-packages/nvidia/cuda_nvrtc" in output_of("venv/bin/kiln", "doctor")
