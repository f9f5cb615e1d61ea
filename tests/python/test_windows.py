"""The zip that `make windows` gives, under Wine."""

import copy
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import CPU, DEMO, DIGITS, ROOT, assert_same, conv_inputs, echo_model, expected, saved_outputs
from PIL import Image
from shipped import declared_functions, output_of

pytestmark = pytest.mark.large
COMPILER = "x86_64-w64-mingw32-g++-posix"

# No C runtime at all, which no version of Visual Studio can then disagree with.
BARE_PROGRAM = """
#include <kiln/kiln.h>
__declspec(dllimport) void ExitProcess(unsigned);
__declspec(dllimport) void* CreateThread(void*, size_t, unsigned long (*)(void*), void*, unsigned long, void*);
__declspec(dllimport) unsigned long WaitForSingleObject(void*, unsigned long);
static int refusals;
static unsigned long refuse(void* path) {
  kiln_plan* plan = 0;
  refusals += kiln_plan_load(path, &plan) == KILN_BAD_INPUT && kiln_last_error()[0] == *(char*)path;
  return 0;
}
void start(void) {
  for (int i = 0; i < 40; ++i) WaitForSingleObject(CreateThread(0, 0, refuse, i % 2 ? "absent" : "gone", 0, 0), -1);
  ExitProcess(kiln_last_error()[0] == 0 ? refusals : 0);
}
"""


@pytest.fixture(scope="module")
def unzipped(tmp_path_factory):
    archives = sorted(ROOT.glob("build/packages/kiln-*-windows-x64.zip"))
    if not archives or not shutil.which("wine"):
        pytest.skip("needs `make windows`, and Wine")
    shutil.unpack_archive(archives[-1], folder := tmp_path_factory.mktemp("windows"))
    return folder / archives[-1].stem


@pytest.fixture(scope="module")
def exe(kiln, unzipped):
    """As the fixture `kiln`. Other programs find the DLL through its `env`."""
    under_wine = copy.copy(kiln)
    under_wine.path = unzipped / "wine-kiln"
    under_wine.path.write_text(f'#!/bin/sh\nexec wine "{unzipped}/bin/kiln.exe" "$@"\n')
    under_wine.path.chmod(0o755)
    wine = {"WINEPREFIX": str(unzipped.parent / "prefix"), "WINEDEBUG": "-all", "WINEPATH": str(unzipped / "bin")}
    under_wine.env = {**os.environ, **wine, "LC_ALL": "C.UTF-8", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    # While a server stays, programs start quickly, and its helpers hold none of their pipes.
    Path(wine["WINEPREFIX"]).mkdir()
    for words in (["wineserver", "-p"], ["wineboot", "-i"]):
        subprocess.run(words, env=under_wine.env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    yield under_wine
    subprocess.run(["wineserver", "-k"], env=under_wine.env, check=False)


def test_there_is_no_other_dll_to_copy_and_only_the_header_is_exported(unzipped):
    listings = [output_of("x86_64-w64-mingw32-objdump", "-p", unzipped / "bin" / x) for x in ("kiln.dll", "kiln.exe")]
    for listing in listings:
        needed = set(re.findall(r"dll name: (\S+)", listing.lower()))
        assert {"kernel32.dll"} <= needed <= {"kernel32.dll", "msvcrt.dll", "advapi32.dll", "shell32.dll"}
    exported = re.findall(r"^\t\[ *\d+\] (\w+)$", listings[0], re.MULTILINE)
    assert sorted(exported) == declared_functions(unzipped / "include")


def test_plans_move_between_the_systems(kiln, exe, model, plan):
    exe("build", model, "-o", "m.plan", "--effort", 1, "--dim", "height=1:9:16")
    exe("build", model, "-o", "m.plan", *CPU)  # Over the first.
    for command, stored in [(exe, plan), (exe, "m.plan"), (kiln, "m.plan")]:
        got = saved_outputs(command, stored, "--device", "cpu", inputs=conv_inputs())
        assert_same(got, expected(model, conv_inputs()))
    assert sorted(path.name for path in Path().glob("*.pa*")) == []


def test_paths_are_unicode_and_may_have_backslashes(exe):
    Path("모델/사진").mkdir(parents=True)
    onnx.save(onnx.load(DIGITS), "모델/숫자.onnx", save_as_external_data=True, location="무게.bin")
    shutil.copy(DEMO / "seven.png", "모델/사진/일곱 🙂.png")
    exe("build", "모델\\숫자.onnx", "-o", "모델\\계획.plan", "--timing-cache", "모델\\시간")
    assert Path("모델/시간").stat().st_size > 0
    Path("labels.txt").write_text("\n".join("영일이삼사오육칠팔구"), "utf-16")
    line = exe("run", "모델/계획.plan", "--input", "모델\\사진", "--labels", "labels.txt").stdout
    assert "일곱 🙂.png" in line
    assert re.search(r'"label": "(\w+)"', line)[1] == "칠"
    assert "없음.onnx" in exe("run", "없음.onnx", status=2).stderr
    assert "being read" in exe("build", "모델/숫자.onnx", "-o", "모델\\무게.bin", status=2).stderr


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {}),
        ("a.jpg", "L", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
        ("a.png", "RGBA", {}),
        ("a.png", "P", {}),
    ],
)
def test_images_are_decoded_as_on_linux(kiln, exe, name, mode, options):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.radial_gradient("L").resize((31, 18)).convert("RGB").crop((0, 0, 23, 17)).convert(mode).save(
        name, exif=exif, **options
    )
    words = (echo_model(Path("m.onnx"), [1, 3, 23, 17]), "--input", name, "--scale", 1, *CPU)
    np.testing.assert_allclose(
        saved_outputs(exe, *words)["y"], saved_outputs(kiln, *words)["y"], atol=2 * (name == "a.jpg")
    )
    Path(name).write_bytes(Path(name).read_bytes()[:-40])
    assert name in exe("run", *words, status=2).stderr


def test_the_bitmap_example_gives_the_answer_of_linux(kiln, exe, unzipped):
    flags = ["-std=c++11", "-pedantic-errors", "-municode", "-static", f"-I{unzipped}/include", "-o", "bitmap.exe"]
    output_of(COMPILER, unzipped / "share/doc/kiln/examples/bitmap.cpp", *flags, unzipped / "lib/kiln.lib", "-lgdi32")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).save("그림.bmp")
    for model in (echo_model(Path("m.onnx"), [1, 3, 5, 7]), DIGITS):
        (wanted,) = saved_outputs(kiln, model, "--input", "그림.bmp", "--device", "cpu").values()
        got = np.float32(output_of("wine", "bitmap.exe", model, "그림.bmp", env=exe.env).split())
        np.testing.assert_allclose(got, wanted.ravel(), atol=1e-5)


def test_a_program_for_microsofts_abi_links_and_has_a_message_for_each_thread(exe, unzipped):
    Path("bare.c").write_text(BARE_PROGRAM)
    target = ["--target=x86_64-pc-windows-msvc", "-std=c99", "-ffreestanding"]
    output_of("clang-19", *target, "-c", "bare.c", f"-I{unzipped}/include", "-o", "bare.obj")
    libraries = [unzipped / "lib/kiln.lib", "/usr/x86_64-w64-mingw32/lib/libkernel32.a"]
    output_of("lld-link-19", "bare.obj", *libraries, "/entry:start", "/subsystem:console", "/opt:ref")
    assert subprocess.run(["wine", "bare.exe"], env=exe.env, check=False).returncode == 40


def test_a_plugin_loads_from_a_dll(kiln, exe, unzipped):
    Path("scale.cpp").write_text(re.search(r"```cpp\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)[1])
    output_of(COMPILER, "-std=c++20", "-shared", "-static", f"-I{unzipped}/include", "scale.cpp", "-o", "배율.dll")
    model = onnx.load(echo_model(Path("m.onnx"), [2]))
    model.graph.node[0].CopyFrom(onnx.helper.make_node("Scale", ["x"], ["y"], domain="com.example", gain=3.0))
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    onnx.save(model, "m.onnx")
    assert saved_outputs(exe, "m.onnx", "--plugin", "배율.dll", inputs={"x": np.float32([1, 2])})["y"].tolist() == [
        3,
        6,
    ]
    assert "no DLL" in exe("run", "m.onnx", "--plugin", "scale.cpp", status=2).stderr
