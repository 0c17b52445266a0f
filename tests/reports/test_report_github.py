import re
from urllib.parse import unquote

import pytest
from report_helpers import HOSTILE, error, hostile, paired, regression, reported, result

from pytest_llmeval.reports.github import MOST_ANNOTATED, publish
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.reports.text import visible

ACTIONS = {"GITHUB_ACTIONS": "true"}


def parsed(line):
    level, named, message = re.fullmatch(r"::(error|warning) ?(.*?)::(.*)", line).groups()
    pairs = (pair.split("=", 1) for pair in named.split(",") if pair)
    return level, {key: unquote(value) for key, value in pairs}, unquote(message)


def errors(lines):
    return [found for found in map(parsed, lines) if found[0] == "error"]


def commands(text):
    return [line for line in text.splitlines() if line.lstrip().startswith("::") or "##[" in line]


def test_nothing_is_published_elsewhere(tmp_path):
    assert publish(regression(), tmp_path, {}) == []


def test_the_summary_is_added_to(tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier")
    publish(regression(), tmp_path, {"GITHUB_STEP_SUMMARY": str(summary)})
    assert summary.read_text("utf-8") == f"earlier\n{render_markdown(regression())}"


def test_a_summary_that_cannot_be_written_is_a_warning(tmp_path):
    (line,) = publish(regression(), tmp_path, {"GITHUB_STEP_SUMMARY": str(tmp_path)})
    assert line.startswith("::warning::cannot write")


def test_paths_start_at_the_workspace(tmp_path):
    environment = ACTIONS | {"GITHUB_WORKSPACE": str(tmp_path)}
    case, verdict = errors(publish(regression(), tmp_path / "app", environment))
    assert case[1] == {"file": "app/cases/geo.yaml", "line": "7", "title": "broken (small)"}
    assert "changed since: system prompt" in case[2]
    assert verdict == ("error", {"title": "llmeval: Gate failed"}, "1 regressed")


def test_only_what_fails_the_run_is_annotated(tmp_path):
    results = [result("old", False), result("known", False, xfail="hard"), error("down")]

    def titles(**options):
        lines = publish(reported(results, **options), tmp_path, ACTIONS)
        return [named["title"] for _, named, _ in errors(lines)[:-1]]

    assert titles() == ["down (small)", "old (small)"]
    assert titles(before=results) == ["down (small)"]
    assert errors(publish(paired(), tmp_path, ACTIONS)) == []


def test_annotations_are_capped(tmp_path):
    lines = publish(reported([result(f"q{n}", False) for n in range(50)]), tmp_path, ACTIONS)
    assert len(lines) == MOST_ANNOTATED + 1
    assert "41 more cases" in lines[-1]


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_forges_no_command_or_property(text, tmp_path):
    lines = publish(hostile([text]), tmp_path, ACTIONS)
    assert all(line.isprintable() and "##[" not in line for line in lines)
    _, properties, message = errors(lines)[1]
    assert properties["line"] == "7"
    assert properties["title"] == visible(f"{text} ({text})")
    assert f"answer   {visible(text)}" in message.split("\n")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\u3000 ::error::x", "\u3000 \\x3a:error::x"),
        ("\u200b::error::x", "\u200b\\x3a:error::x"),
        ("a ###[error]x ##vso[task]", "a ###\\x5berror]x ##vso\\x5btask]"),
        ("geo::canberra ## [a]", "geo::canberra ## [a]"),
    ],
)
def test_runner_commands_are_spelt_out(text, shown):
    assert visible(text) == shown
    assert visible(shown) == shown


def test_a_run_under_actions(project, monkeypatch):
    attack = "::warning::EVIL\n::warning::EVIL ##[warning]EVIL ##"
    project.write(
        "app.py",
        """
        def answer(prompt):
            if prompt.startswith("crash"):
                raise RuntimeError(prompt)
            return prompt
        """,
    )

    def write_cases(ending, *more):
        names = {"category": "::warning::EVIL", "must": ["fine"]}
        project.write_jsonl(
            "cases/a.jsonl",
            [
                {"id": "old", "prompt": attack, "xfail": attack, **names},
                {"id": "broken", "prompt": f"{attack}{ending}", **names},
                {"id": "accepted", "prompt": attack, **names},
                *({"id": "new", "prompt": prompt, **names} for prompt in more),
            ],
        )

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("CI", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(project.path))
    write_cases("fine")
    saved = project.run("--save-baseline", "main", model="python:app:answer")
    assert (saved.code, commands(saved.text)) == (0, [])

    summary = project.path / "summary.md"
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    write_cases("", f"crash\n{attack}")
    ran = project.run("--baseline", "main", "-ra", model="python:app:answer")
    printed = [parsed(line) for line in commands(ran.text)]
    assert [named.get("line") for _, named, _ in errors(commands(ran.text))] == ["4", "2", None]
    warnings = [(named, message) for level, named, message in printed if level == "warning"]
    assert all(named == {"title": "llmeval"} and "EVIL" not in text for named, text in warnings)
    assert ran.result.outlines[-2].startswith("GATE FAILED")
    assert summary.read_bytes().strip() == (ran.folder / "report.md").read_bytes().strip()
    assert "<h1>Gate failed</h1>" in (ran.folder / "report.html").read_text("utf-8")
