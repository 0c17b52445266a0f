import os
from pathlib import Path

import pytest
from support import Project

from pytest_llmeval.errors import version_of
from pytest_llmeval.models.store import Store
from pytest_llmeval.system import THREAD_MANNERS, models_folder

PROVIDER_PREFIXES = ("ANTHROPIC_", "OPENAI_", "FIREWORKS_", "OPENROUTER_")
RUN_VARIABLES = ("LOCAL_N_GPU_LAYERS", "CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY")

# pytester moves HOME, and the models must not be downloaded again for each test.
os.environ.setdefault("LLMEVAL_HOME", str(models_folder().parent))
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.update(THREAD_MANNERS)
if "PYTEST_XDIST_WORKER" in os.environ:  # The other cores are busy with other tests.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES) or name in RUN_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    version_of.cache_clear()  # Some tests hide a package.


@pytest.fixture
def project(pytester):
    """An empty project, run without xdist."""
    return Project(pytester)


@pytest.fixture(params=[0, 2], ids=["serial", "n2"])
def any_project(request, pytester):
    """An empty project, run once serially and once under `-n 2`."""
    return Project(pytester, workers=request.param)


@pytest.fixture(scope="session")
def smollm2_gguf():
    return Path(Store(Path.cwd(), print).weights("smollm2-135m").path)


@pytest.fixture(scope="session")
def shared_folder(pytestconfig):
    """Inputs with known answers, which are not part of this repository."""
    folder = Path(os.environ.get("LLMEVAL_SHARED", pytestconfig.rootpath.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"no shared data at {folder}; set LLMEVAL_SHARED to its folder")
    return folder
