"""Runs the examples of README.md and docs/.

Each page is a project of its own, and its fenced blocks are taken in order:

- A block that names a file, as in ```yaml cases/geo.yaml, is written to that file.
- In a ```console block, each `$ pytest ...` or `$ llmeval ...` line is run. It must exit with 0,
  or with N if it ends in `# exits N`. The lines below it must be among the lines of its output,
  in order. Runs of spaces and times in `ms` may differ, and `...` stands for any text.
- A `yaml` or `jsonl` block that names no file must load as cases. Every `toml` block must be
  valid settings, and every `python` block must compile.
- A `sh` or `text` block is not run.

Commands use the page's own settings, so give the page a quick model: `echo`, `python:` or
`replay:`. A page that runs real weights belongs in `REAL_MODEL_PAGES`. One in `STARTS_FROM` begins
as a copy of an example.
"""

import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from fake_api import FakeApi

import pytest_llmeval
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REAL_MODEL_PAGES = {"README.md"}
STARTS_FROM = {"tutorial.md": ROOT / "examples" / "order_agent"}
FENCE = re.compile(r"^```(\w*) *(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"console", "yaml", "jsonl", "toml", "python", "sh", "text"}


def read(name):
    return (ROOT / name).read_text("utf-8")


def page_parameter(page):
    marks = [pytest.mark.real_model] if page.name in REAL_MODEL_PAGES else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [page_parameter(page) for page in PAGES])
def test_examples(page, project, request, monkeypatch):
    if example := STARTS_FROM.get(page.name):
        leftovers = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(example, project.path, ignore=leftovers, dirs_exist_ok=True)
        provider = FakeApi().__enter__()  # No call should go out, but never to the real one.
        request.addfinalizer(provider.__exit__)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    for language, file, body in FENCE.findall(read(page)):
        assert language in LANGUAGES
        if file:
            project.write(file, body)
        if language == "console":
            for example in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                run_example(project, *example.splitlines())
        elif language == "python":
            compile(body, page.name, "exec")
        elif language == "toml":
            table = tomllib.loads(body)
            table = table["tool"]["llmeval"] if "tool" in table else table
            load_settings(Project(project.path, page, table))
        elif language in ("yaml", "jsonl") and not file:
            path = project.write(f"_example.{language}", body)
            assert load_file(path, Project(project.path), builtin_registry()).cases


def run_example(project, command, *shown):
    program, *arguments = shlex.split(command, comments=True)
    if program == "pytest":
        result = project.run(*arguments, model=None).result
    else:
        assert program == "llmeval"
        result = project.pytester.run(Path(sys.executable).with_name(program), *arguments)
    exits = re.search(r"# exits (\d)$", command)
    assert result.ret == (int(exits[1]) if exits else 0), command
    printed = map(steady, [*result.outlines, *result.errlines])
    for line in filter(None, map(steady, shown)):
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, other) for other in printed), f"{command}: no {line!r}"


def steady(line):
    return re.sub(r"<?[\d.,]+ m?s\b", "TIME", " ".join(line.split()))


def test_the_reference_is_current():
    render = runpy.run_path(str(ROOT / "scripts" / "generate_reference.py"))["render"]
    assert read("docs/reference.md") == render(), "run: python scripts/generate_reference.py"


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", FENCE.sub("", read(page))):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in read("README.md")] == []


def test_every_case_key_and_public_name_is_documented():
    keys = builtin_registry().keys
    manual = "".join(map(read, PAGES))
    assert [key for key in keys if f"`{key}`" not in manual] == []
    assert [n for n in pytest_llmeval.__all__ if f"`{n}`" not in read("docs/extending.md")] == []
