import contextlib

import pytest

from pytest_llmeval.models.local.gguf import native
from pytest_llmeval.models.local.gguf.native import Gpu, describe_device, registered_gpus

H100 = Gpu("cuda", "NVIDIA H100")


@pytest.mark.parametrize(
    ("placement", "gpus", "expected"),
    [
        (["CPU"] * 3, {}, "cpu"),
        (["CPU"] * 3, {"CUDA0": H100}, "cpu"),
        (["CPU", "CUDA0", "CUDA0"], {"CUDA0": H100}, "cuda (NVIDIA H100), 2/3 layers"),
        (
            ["CUDA0", "CUDA1"],
            {"CUDA0": H100, "CUDA1": H100, "CUDA2": H100},
            "cuda (NVIDIA H100, NVIDIA H100), 2/2 layers",
        ),
        ([], {"CUDA0": H100}, "unknown"),
    ],
)
def test_the_device_is_where_the_layers_are(placement, gpus, expected):
    assert describe_device(placement, gpus) == expected


def test_asking_for_a_gpu_gives_one_only_if_ggml_has_one(tiny_gguf):
    with contextlib.closing(native.LoadedModel(tiny_gguf, n_gpu_layers=-1)) as model:
        assert (model.device == "cpu") == (not registered_gpus())


def test_llama_cpp_still_logs_where_each_layer_goes(tiny_gguf, monkeypatch):
    monkeypatch.setattr(native, "registered_gpus", lambda: {"CPU": H100})
    with contextlib.closing(native.LoadedModel(tiny_gguf, n_gpu_layers=0)) as model:
        assert model.device == "cuda (NVIDIA H100), 3/3 layers"
