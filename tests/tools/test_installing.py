"""`llmeval setup`: the order of its attempts, and real pip on a folder of made-up wheels."""

import sys
import zipfile

import pytest

from pytest_llmeval.cli import main
from pytest_llmeval.models.local.gguf import bindings
from pytest_llmeval.models.local.gguf.bindings import FIELDS, REQUIREMENT
from pytest_llmeval.system import hardware
from pytest_llmeval.tools import installing

VERSION = REQUIREMENT.partition("==")[2]
WORKING = f"""
__version__ = "{VERSION}"
llama_backend_init = lambda: None
for name, fields in {FIELDS}.items():
    globals()[name] = type(name, (), {{"_fields_": [(field,) for field in fields.split()]}})
"""


def write_wheel(folder, source, *libraries):
    info = f"llama_cpp_python-{VERSION}.dist-info"
    folder.mkdir(parents=True)
    path = folder / f"llama_cpp_python-{VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("llama_cpp/__init__.py", source)
        for library in libraries:
            wheel.writestr(f"llama_cpp/lib/{library}", "")
        name = f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {VERSION}\n"
        wheel.writestr(f"{info}/METADATA", name)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.parametrize("fault", ["corrupt", "does not import"])
def test_a_bad_wheel_gives_way_to_the_next(tmp_path, monkeypatch, capfd, fault):
    bad = write_wheel(tmp_path / "metal/llama-cpp-python", "raise OSError('no libomp')")
    if fault == "corrupt":
        bad.write_bytes(bad.read_bytes().replace(b"libomp", b"broken"))
    write_wheel(tmp_path / "cpu/llama-cpp-python", WORKING, "libggml-metal.dylib")
    for name in ("PIP_TARGET", "PYTHONPATH"):
        monkeypatch.setenv(name, str(tmp_path / "site"))
    monkeypatch.setenv("PIP_UPGRADE", "1")
    monkeypatch.setenv("LLMEVAL_WHEELS", str(tmp_path))
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    monkeypatch.setattr(bindings, "present_gpu", lambda: "metal")
    monkeypatch.setattr(installing, "_complete", lambda: True)
    monkeypatch.setattr(installing, "_compile", lambda flags: pytest.fail("it compiled"))
    (tmp_path / "site/llama_cpp").mkdir(parents=True)
    (tmp_path / "site/llama_cpp/__init__.py").write_text(WORKING)  # For the CPU.
    assert main(["setup"]) == 0
    printed = capfd.readouterr().out
    assert printed.endswith("llama.cpp is ready, for metal.\n")
    assert ("It does not load: OSError: no libomp" in printed) == (fault != "corrupt")


@pytest.mark.parametrize(
    ("gpu", "has", "works", "tried", "said"),
    [
        (None, "", "cpu", "cpu", "for cpu"),
        (None, "", "build", "cpu build", "for cpu"),
        (None, "", None, "cpu build", "needs a C++ compiler"),
        (None, "CMAKE_ARGS", "-DX=1", "-DX=1", "for your CMAKE_ARGS"),
        ("metal", "", "-DGGML_METAL=on", "metal cpu -DGGML_METAL=on", "for metal"),
        ("cuda", "", "nvidia-cublas-cu12", "cu125 nvidia-cublas-cu12", "for cuda"),
        ("cuda", "", "cpu", "cu125 nvidia-cublas-cu12 cpu", "The GPU stays unused"),
        ("cuda", "nvcc", "-DGGML_CUDA=on", "cu125 nvidia-cublas-cu12 -DGGML_CUDA=on", "for cuda"),
    ],
)
def test_it_compiles_only_if_no_wheel_works(monkeypatch, capsys, gpu, has, works, tried, said):
    steps = []

    def pip(*arguments, variables=None):
        if variables:
            flags = variables["CMAKE_ARGS"].split()[1:]
            assert ("--no-cache-dir" in arguments) == bool(flags)
            steps.append(flags[0] if flags else "build")
        elif "--no-index" in arguments:
            steps.append(arguments[-2].split("/")[-3])
        else:
            steps.append(arguments[-1])
        return True

    monkeypatch.setenv("CMAKE_ARGS", "-DX=1" if has == "CMAKE_ARGS" else "")
    monkeypatch.setattr(bindings, "present_gpu", lambda: gpu)
    monkeypatch.setattr(installing.shutil, "which", lambda name: name == has)
    monkeypatch.setattr(installing, "_pip", pip)
    monkeypatch.setattr(installing, "_complete", lambda: True)
    monkeypatch.setattr(installing, "_works", lambda *_, **__: steps[-1:] == [works])
    assert main(["setup"]) == (0 if works else 1)
    assert (" ".join(steps), said in capsys.readouterr().out) == (tried, True)


@pytest.mark.parametrize(("performance", "count"), [(b"6\n", 6), (b"", 4)])
def test_a_mac_runs_a_thread_on_each_performance_core(monkeypatch, performance, count):
    answers = {"hw.perflevel0.physicalcpu": performance, "hw.physicalcpu": b"4\n"}

    def sysctl(command, **_):
        return hardware.subprocess.CompletedProcess(command, 0, answers[command[-1]])

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(hardware.subprocess, "run", sysctl)
    monkeypatch.setattr(hardware, "_cgroup_quota", lambda: None)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert hardware.usable_cores() == count
