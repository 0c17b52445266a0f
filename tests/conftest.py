import os
import shutil
import textwrap
from pathlib import Path

import pytest
from support import Project

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core import project as core_project
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.models.local.store import Store
from pytest_llmeval.system.files import models_folder
from pytest_llmeval.system.hardware import THREAD_ENVIRONMENT
from pytest_llmeval.system.packages import version_of

PROVIDER_PREFIXES = (
    *("ANTHROPIC_", "OPENAI_", "FIREWORKS_", "OPENROUTER_"),
    *("GEMINI_", "AZURE_", "OLLAMA_", "AWS_"),
)
RUN_VARIABLES = ("LOCAL_N_GPU_LAYERS", "CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY")

# pytester moves HOME, and the models must not be downloaded again for each test.
os.environ.setdefault("LLMEVAL_HOME", str(models_folder().parent))
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.update(THREAD_ENVIRONMENT)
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


@pytest.fixture
def registry():
    return builtin_registry()


@pytest.fixture
def load(tmp_path, registry):
    def load(text, name="a.yaml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_file(path, core_project.Project(tmp_path), registry)

    return load


@pytest.fixture
def graded(load):
    """The grade of `output`, under checks written as the inside of a YAML mapping."""

    def graded(checks, output):
        (case,) = load(f"- {{prompt: p, {checks}}}").cases
        reply = Reply(output)
        return grade(
            Answer(
                reply.answer, reply, case, HelperModels({"judge": JudgePanel(Settings(), None)}.get)
            )
        )

    return graded


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    programs = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if (program := next(programs, None)) is None:
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
