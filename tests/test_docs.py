"""Runs the examples of README.md and docs/, and follows their links.

Each page is a project of its own, and its fenced blocks are taken in order:

- A block that names a file, as in ```yaml cases/geo.yaml, is written to that file.
- In a ```console block, each `$ pytest ...` or `$ llmeval ...` line is run. It must exit with 0,
  or with N if it ends in `# exits N`. The lines below it must be among the lines of its output,
  in order. Runs of spaces and times in `ms` may differ, and `...` stands for any text.
- A `sh` block is run by bash, and must succeed. One that CI cannot run is written ```sh not-run.
  It is parsed, and its options, extras and scripts must exist.
- A `yaml` or `jsonl` block that names no file must load as cases. Every `toml` block must be
  valid settings, and every `python` block must compile. A `text` block is only text.

Commands use the page's own settings, so give the page a quick model: `echo`, `python:` or
`replay:`. A page that runs real weights belongs in `REAL_MODEL_PAGES`. One in `STARTS_FROM` begins
as a copy of an example.
"""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from fake_api import FakeApi

import pytest_llmeval
from pytest_llmeval.cli import build_parser
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ALL_MARKDOWN = [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/*/README.md"))]
REAL_MODEL_PAGES = {"local-models.md"}
STARTS_FROM = dict.fromkeys(["README.md", "tutorial.md"], ROOT / "examples" / "order_agent")
FENCE = re.compile(r"^```(\w*) *(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LANGUAGES = {"console", "yaml", "jsonl", "toml", "python", "sh", "text"}
PROGRAMS = Path(sys.executable).parent


def read(name):
    return (ROOT / name).read_text("utf-8")


def prose(page):
    return FENCE.sub("", read(page))


@pytest.fixture
def provider(monkeypatch):
    """No example should call out. One that does must not reach the real provider."""
    with FakeApi() as api:
        monkeypatch.setenv("OPENAI_BASE_URL", api.url)
        yield


def page_parameter(page):
    marks = [pytest.mark.real_model] if page.name in REAL_MODEL_PAGES else []
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", [page_parameter(page) for page in PAGES])
def test_examples(page, project, request):
    if example := STARTS_FROM.get(page.name):
        leftovers = shutil.ignore_patterns(".*", "__pycache__")
        shutil.copytree(example, project.path, ignore=leftovers, dirs_exist_ok=True)
        request.getfixturevalue("provider")
    for language, label, body in FENCE.findall(read(page)):
        assert language in LANGUAGES
        if label == "not-run":
            check_script(body, request.config)
            continue
        if label:
            project.write(label, body)
        if language == "console":
            for example in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                run_example(project, *example.splitlines())
        elif language == "sh":
            run_script(project, body)
        elif language == "python":
            compile(body, page.name, "exec")
        elif language == "toml":
            load_settings(Project(project.path, page, tomllib.loads(body)))
        elif language in ("yaml", "jsonl") and not label:
            path = project.write(f"_example.{language}", body)
            assert load_file(path, Project(project.path), builtin_registry()).cases


def run_example(project, command, *shown):
    program, *arguments = shlex.split(command, comments=True)
    if program == "pytest":
        result = project.run(*arguments, model=None).result
    else:
        assert program == "llmeval"
        result = project.pytester.run(PROGRAMS / program, *arguments)
    exits = re.search(r"# exits (\d)$", command)
    assert result.ret == (int(exits[1]) if exits else 0), command
    printed = map(steady, [*result.outlines, *result.errlines])
    for line in filter(None, map(steady, shown)):
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, other) for other in printed), f"{command}: no {line!r}"


def steady(line):
    return re.sub(r"<?[\d.,]+ m?s\b", "TIME", " ".join(line.split()))


def run_script(project, script):
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.com"}
    command = ["bash", "-euo", "pipefail", "-c", script]
    subprocess.run(command, cwd=project.path, env=environment, check=True)


def check_script(script, config):
    subprocess.run(["bash", "-n", "-c", script], check=True)
    for command in re.split(r"\n|&&", script.strip()):
        program, *arguments = shlex.split(command, comments=True)
        check_command(program, arguments, config)


def check_command(program, arguments, config):
    if program == "pytest":
        config._parser.parse(arguments)  # No public call parses options without acting on them.
    elif program == "llmeval":
        split = arguments.index("--") if "--" in arguments else len(arguments)
        build_parser().parse_args(arguments[:split])
        check_command("pytest", arguments[split + 1 :], config)
    elif program == "python":
        source = read(arguments[0])
        assert [a for a in arguments if a.startswith("--") and f'"{a}"' not in source] == []
    elif program == "make":
        assert f"\n{arguments[0]}:" in read("Makefile")
    elif program == "pip":
        extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
        assert set(re.findall(r"checkout\[(\w+)\]", " ".join(arguments))) <= set(extras)
    else:
        assert program in ("cd", "curl", "export")


@pytest.mark.parametrize(
    "script",
    [
        "pytest --llmeval-calls rewind",
        "llmeval serve -- --basline main",
        "llmeval setup && llmeval fetch --all",
        "python benchmarks/accuracy.py --every",
        "make everything",
        'pip install "/path/to/checkout[pii]"',
    ],
)
def test_a_block_that_is_not_run_is_still_checked(script, pytestconfig):
    with pytest.raises((AssertionError, SystemExit, pytest.UsageError)):
        check_script(script, pytestconfig)


def test_the_reference_is_current():
    render = runpy.run_path(str(ROOT / "scripts" / "generate_reference.py"))["render"]
    assert read("docs/reference.md") == render(), "run: python scripts/generate_reference.py"


def anchors(page):
    """The names that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    dead = []
    for page in ALL_MARKDOWN:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                dead.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert dead == []


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in read("README.md")] == []


def test_help_groups_the_commands_as_the_readme_groups_the_pages():
    groups = re.findall(r"^([A-Z].*):$", build_parser().format_help(), re.MULTILINE)
    rows = re.findall(r"^\| ([^|]+) \| \[.*\(docs/", read("README.md"), re.MULTILINE)
    assert groups
    assert rows[: len(groups)] == groups


def test_the_files_that_pages_name_exist():
    manual = "".join(map(prose, PAGES))
    tools = re.findall(r"[` ]((?:benchmarks|scripts|tests)/[\w/.]*)", manual)
    assert [path for path in tools if not (ROOT / path).exists()] == []


def test_the_architecture_names_every_layer_and_only_modules_that_exist():
    package = ROOT / "pytest_llmeval"
    paths = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", prose("docs/architecture.md")))
    named = {path for path in paths if not path.startswith(("tests/", "scripts/"))}
    assert [path for path in named if not (package / path).exists()] == []
    layers = {f"{file.parent.name}/" for file in package.glob("*/__init__.py")}
    assert layers - named == set()


def test_every_case_key_and_public_name_is_documented():
    manual = "".join(map(read, PAGES))
    assert [key for key in builtin_registry().keys if f"`{key}`" not in manual] == []
    assert [n for n in pytest_llmeval.__all__ if f"`{n}`" not in read("docs/extending.md")] == []
