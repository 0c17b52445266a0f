"""What a program is given, and that nothing of it is left."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from command_helpers import PYTHON, SECRET, TOY, TOY_FILE, has_ended, named, wait_for

from pytest_llmeval.core.reply import Usage
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.errors import CaseFileError, FatalError, ModelError, SettingsError
from pytest_llmeval.models.app.command import CommandLine
from pytest_llmeval.system.serial import to_json

SKILL = "---\nname: memo\ndescription: Memos\n---\n\nBe long.\n"


def test_it_gets_fresh_folders_and_only_the_allowed_variables(bench, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "AWS_PROFILE"):
        monkeypatch.setenv(name, "of-the-parent")
    model = bench.model(named(more="command.env = {MODE = 'quick'}"))
    first, second = (json.loads(model("survey")) for _ in range(2))
    assert "of-the-parent" not in str(first)
    assert (first["env"]["MODE"], first["env"]["PATH"]) == ("quick", os.environ["PATH"])
    folders = {first["cwd"], second["cwd"], first["env"]["HOME"], second["env"]["HOME"]}
    assert len(folders) == 4
    assert not any(Path(folder).exists() for folder in folders)


def test_a_key_is_handed_over_under_another_name_and_never_comes_back(bench, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", SECRET)
    settings = named(more="command.env = {TOKEN = '${OPENROUTER_API_KEY}'}")
    prompts = ["say is $TOKEN", "write out.txt $TOKEN", "survey\ndie bad $TOKEN"]
    said, wrote, died = bench.run([{"prompt": p, "must": "x"} for p in prompts], settings)
    assert (said.output, wrote.files[0].text) == ("is [key]", "[key]")
    assert died.error.endswith("exited with 3\nIts stderr ends:\nbad [key]")
    assert [call.name for call in died.trace.tool_calls] == ["survey", "die"]
    assert b"0123456789" not in to_json([said, wrote, died])
    monkeypatch.delenv("OPENROUTER_API_KEY")
    with pytest.raises(FatalError, match="needs the variable OPENROUTER_API_KEY"):
        bench.model(settings)("say hi")


@pytest.mark.parametrize(
    ("words", "prompt", "system", "arguments", "stdin"),
    [
        ("'a b' $HOME ;", "hi", "", ["a b", "$HOME", ";"], b"hi"),
        ("{prompt}", "a 'b' {system}; c", "", ["a 'b' {system}; c"], b""),
        ("{prompt}", "--help", "", [" --help"], b""),
        ("{system}{prompt}", "@more", "", [" @more"], b""),
        ("-- {prompt}", "--help", "", ["--", "--help"], b""),
        ("--ask={prompt}", "-x", "", ["--ask=-x"], b""),
        ("-s {system}", "hi", "Be brief", ["-s", "Be brief"], b"hi"),
        ("", "hi", "Be brief", [], b"Be brief\n\nhi"),
    ],
)
def test_a_prompt_stays_one_argument_and_no_option(words, prompt, system, arguments, stdin):
    line = CommandLine(f"agent {words}", CommandSettings(), Path())
    assert line.filled(prompt, system, {}) == (arguments, stdin)


def test_a_plain_program_of_the_project_takes_a_long_prompt(bench):
    bench.write("bin/shout", "#!/bin/sh\ntr a-z A-Z\n").chmod(0o755)
    assert bench.model(named("command:bin/shout"))("é ab\n" * 100_000) == "\n".join(
        ["é AB"] * 100_000
    )
    assert bench.model(named("command:echo unread"))("x" * 1_000_000) == "unread"


def test_a_system_prompt_replaces_the_text_of_the_skill(bench):
    bench.write("memo/SKILL.md", SKILL)
    bench.write("memo/examples/one.md", "An example")
    bench.write("memo/.env", "hidden")
    model = bench.model(named(more="command.skill = 'memo'"))
    assert model("read $LLMEVAL_SKILL/SKILL.md") == SKILL
    assert model("read skills/memo/.env") == "No such file or directory"
    reply = model.ask(
        "read skills/memo/examples/one.md\nread skills/memo/SKILL.md", system="Short."
    )
    results = [call.result for call in reply.tool_calls]
    assert results == ["An example", SKILL.replace("Be long.", "Short.")]
    assert (reply.files, (bench.root / "memo/SKILL.md").read_text()) == ((), SKILL)


def test_the_preset_passes_the_flags_of_claude_code(bench):
    bench.write("bin/claude", f'#!/bin/sh\nexec {PYTHON} "{TOY_FILE}" "$@"\n').chmod(0o755)
    bench.write("memo/SKILL.md", SKILL)
    # With this PATH alone, no installed CLI can be found.
    more = f"command = {{model = 'haiku', args = ['--x'], env = {{PATH = '{bench.root}/bin'}}"
    model = bench.model(named("command:claude-code", more + "}"))
    assert " ".join(json.loads(model("survey", system="Short."))["args"]) == (
        "--append-system-prompt Short. --print --output-format stream-json --verbose"
        " --max-turns 20 --permission-mode acceptEdits --model haiku --x"
    )
    model = bench.model(named("command:claude-code", more + ", skill = 'memo'}"))
    assert model("read .claude/skills/memo/SKILL.md") == SKILL
    arguments = json.loads(model("survey", system="Short."))["args"]
    assert arguments[:2] == ["--append-system-prompt", "Short."]
    line = CommandLine("claude-code", CommandSettings(), bench.root)
    assert line.filled("/etc/hosts?", "", {"max_turns": "1"})[1] == b"user: /etc/hosts?"


def test_fixture_files_are_copies_and_part_of_the_fingerprint_and_the_cache_key(bench):
    cases = """
        defaults: {fixture_files: _data/a.txt}
        cases:
          - prompt: "write a.txt changed\\nread in/b.txt"
            fixture_files: [{file: _data/b.txt, as: in/b.txt}]
            must: one
    """
    bench.write("_data/a.txt", "kept")
    results = []
    for text in ("one", "one", "two"):
        bench.write("_data/b.txt", text)
        results += bench.run(cases, named(more="version = '1'"))
    assert [(r.output, r.cached) for r in results] == [
        ("one", False),
        ("one", True),
        ("two", False),
    ]
    assert results[0].fingerprint == results[1].fingerprint != results[2].fingerprint
    assert [[file.path for file in result.files] for result in results] == [["a.txt"]] * 3
    assert (bench.root / "_data/a.txt").read_text() == "kept"


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("../outside.txt", "is outside the project"),
        ("link.txt", "is outside the project"),
        ("nothing.txt", 'no file "nothing.txt"'),
        ("[a.txt, b/a.txt]", 'need the name "a.txt"'),
        ("[a.txt, {file: a.txt, as: a.txt/b}]", 'need the name "a.txt/b"'),
        ("{file: a.txt, as: ../a.txt}", "Give a path inside the working folder"),
    ],
)
def test_a_bad_fixture_file_is_a_mistake_with_its_line(bench, given, problem):
    for name in ("a.txt", "b/a.txt", "../outside.txt"):
        bench.write(name, name)
    (bench.root / "link.txt").symlink_to("../outside.txt")
    with pytest.raises(CaseFileError, match=f"a.yaml:3: .*{problem}"):
        bench.load(f"- prompt: hi\n  must: x\n  fixture_files: {given}")


@pytest.mark.parametrize(
    ("spec", "more", "problem"),
    [
        ("command:", "", "needs a program"),
        ('command:agent "open', "", "No closing quotation"),
        ("command:{prompt}", "", "has a placeholder for its program"),
        ("command:./missing", "", 'no program "./missing"'),
        ("command:./llmeval.toml", "", "chmod"),
        (TOY, "command.skill = 'none'", "holds no SKILL.md"),
        (TOY, "command.model = 'haiku'", "only for command:claude-code"),
        (TOY, "command.env = {MY_TOKEN = 'abc'}", "holds a secret in MY_TOKEN"),
        (TOY, "api_key_env = 'MY_KEY'", "command.env"),
        ("python:a:b", "command.args = ['x']", "only for command"),
    ],
)
def test_bad_settings_say_how_to_mend_them(bench, spec, more, problem):
    with pytest.raises((SettingsError, FatalError), match=problem):
        bench.model(named(spec, more))("hi")


def test_threads_time_out_each_on_its_own_and_no_child_is_left(bench, tmp_path):
    model = bench.model("timeout_ms = 2000\n" + named())
    ends = ["sleep 60", "say a", "sleep 60", "say b", "say c"]
    with ThreadPoolExecutor(5) as pool:
        asked = [pool.submit(model, f"child {tmp_path}/{n}\n{end}") for n, end in enumerate(ends)]
    assert [asked[n].result() for n in (1, 3, 4)] == ["a", "b", "c"]
    for n in (0, 2):
        with pytest.raises(ModelError, match="timed out after 2000 ms"):
            asked[n].result()
    wait_for(lambda: all(has_ended(tmp_path / str(n)) for n in range(5)))


@pytest.mark.parametrize(
    ("send", "number", "in_thread"),
    [(os.kill, signal.SIGINT, False), (os.killpg, signal.SIGINT, True), (os.kill, 9, False)],
    ids=["interrupt", "ctrl-c-with-a-thread", "kill"],
)
def test_the_group_ends_with_its_caller(tmp_path, send, number, in_thread):
    pid_file = tmp_path / "pid"
    plan = f"sleep 0.2\nchild {pid_file}\nsleep 60".encode()
    script = f"""if 1:
        import signal, sys, threading
        from pytest_llmeval.system.processes import Program
        signal.signal(signal.SIGINT, signal.default_int_handler)
        program = Program([sys.executable, "-IS", {str(TOY_FILE)!r}], ".", {{}})
        work = lambda: program.run({plan!r}, 60, len)
        threading.Thread(target=work).start() if {in_thread} else work()
        threading.Event().wait()
    """
    options = {"start_new_session": True, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **options) as caller:
        try:
            wait_for(lambda: pid_file.exists() and pid_file.read_text())
            send(caller.pid, number)
            wait_for(lambda: has_ended(pid_file))
        finally:
            caller.kill()


def test_deep_folders_are_removed(bench, tmp_path):
    (tmp_path / "dig.py").write_text(
        "import os\nprint(os.getcwd())\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')"
    )
    reply = bench.model(named(f"command:{sys.executable} {tmp_path}/dig.py")).ask("Dig.")
    assert (Path(reply.text).exists(), reply.more_files) == (False, True)


def test_limits_end_the_program(bench):
    cases = [
        {"prompt": "say a\nsay b\nsleep 60", "max_turns": 2, "must": "b"},
        {"prompt": "say a\nsay b\nsay c\nsleep 60", "must": "c"},
        {"prompt": "say $LLMEVAL_MAX_TURNS", "max_turns": 7, "must": "7"},
        {"prompt": "say a\nsleep 60", "timeout_ms": 1000, "must": "a"},
    ]
    own, usual, told, slow = bench.run(cases, named(more="command.max_turns = 3"))
    assert [r.checks[0].detail for r in (own, usual)] == [
        "2 turns, and still no answer",
        "3 turns, and still no answer",
    ]
    assert (told.status, told.usage, told.cost) == ("passed", Usage(10, 2), 0.25)
    assert slow.error.startswith("timed out after 1000 ms")
    assert [call.name for call in slow.trace.tool_calls] == ["say", "sleep"]
    [flood] = bench.run(cases[:1], named("command:yes", "command.max_output_bytes = 100000"))
    assert "printed over 100,000 bytes" in flood.error
    assert len(flood.trace.turns[0].answer) == 4000
