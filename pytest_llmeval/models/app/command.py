"""`command:PROGRAM`: a command-line agent, run for each case in a folder of its own.

Several threads may ask at once.
"""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from pytest_llmeval.core.masking import VARIABLE, add_secret, mask_secrets
from pytest_llmeval.core.model import CONVERSATION
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.core.settings.reading import env_problem
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.formats.errors import one_line
from pytest_llmeval.formats.programs import OutOfTurns, Output, prompt_of, system_of
from pytest_llmeval.models.app.external import ExternalApp
from pytest_llmeval.models.app.workspace import SkillFolder, Workspace, fresh_workspace
from pytest_llmeval.system.processes import Program
from pytest_llmeval.system.serial import digest

_PRESET = "claude-code"
_PRESET_WORDS = (
    *("claude", "--print", "--output-format", "stream-json", "--verbose"),
    *("--max-turns", "{max_turns}", "--permission-mode", "acceptEdits"),
)
_PLACEHOLDER = re.compile(r"\{(prompt|system|skill|max_turns|project)\}")
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")
_STDERR_LINES, _STDERR_CHARACTERS = 10, 1500


class CommandModel(ExternalApp):
    def __init__(self, source: ModelSource) -> None:
        options, settings = source.options, source.options.command
        if os.name != "posix":
            raise SettingsError("command: needs Linux or macOS. On Windows, use WSL.")
        if options.api_key_env or options.base_url:
            raise SettingsError(
                'command: takes no "api_key_env" or "base_url". Name the variables that the'
                ' program reads in "command.env".'
            )
        if problem := env_problem(settings.env):
            raise SettingsError(f'setting "command.env" {problem}')
        super().__init__("command", source)
        self._line = CommandLine(source.argument, settings, source.root)
        if self._line.is_preset:
            settings = structs.replace(settings, output="stream-json")
        self._settings = settings
        self._skill = None
        if settings.skill:
            under = ".claude/skills" if self._line.is_preset else "skills"
            self._skill = SkillFolder.read(source.root / settings.skill, under)
        self.version = digest(source.argument, settings, self._skill)

    def answer(self, request: Request) -> Reply:
        self.refuse_unsupported([request])
        variables = self._variables()
        skill = self._skill.copy(system_of(request)) if self._skill else []
        with fresh_workspace([*skill, *request.files]) as workspace:
            reply = self._run(request, workspace, variables)
            files, more = workspace.written(self._settings)
        model = one_line(reply.model) or self.name
        return structs.replace(
            reply, model=model, version=self.version, files=files, more_files=more
        )

    def _variables(self) -> dict[str, str]:
        def secret(match: re.Match[str]) -> str:
            value = self.variable(match[1])
            if match[1] not in _PASSED_ON:
                add_secret(value)
            return value

        ours = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return ours | {name: VARIABLE.sub(secret, v) for name, v in self._settings.env.items()}

    def _run(self, request: Request, workspace: Workspace, given: dict[str, str]) -> Reply:
        conversation, max_turns = CONVERSATION.get(), self._settings.max_turns
        if conversation and conversation.turns_left is not None:
            max_turns = max(1, conversation.turns_left)
        skill = str(workspace.folder / self._skill.place) if self._skill else ""
        facts = {"skill": skill, "max_turns": str(max_turns)}
        # Claude Code reads a skill only if its model chooses to, so it is handed the text as well.
        system = "" if self._skill and not self._line.is_preset else system_of(request)
        arguments, stdin = self._line.filled(prompt_of(request), system, facts)
        variables = {f"LLMEVAL_{name.upper()}": value for name, value in facts.items() if value}
        variables |= workspace.variables | given
        path = self._line.program(variables.get("PATH"))
        program = Program([path, *arguments], workspace.folder, variables)
        output = Output(self._settings, max_turns)

        def run(seconds: float) -> None:
            with contextlib.suppress(OutOfTurns):
                output.finish(program.run(stdin, seconds, output.take))

        try:
            return self.listen(run, output.reply)
        except OSError as error:
            raise ModelError(f"{self.name} cannot be started: {error.strerror}") from None
        except ModelError as error:
            raise ModelError(f"{error}{_end_of_stderr(program)}") from None


def _end_of_stderr(program: Program) -> str:
    """Quote the end of stderr. It is masked before it is cut, or half a secret could be left."""
    text = mask_secrets(program.errors.decode(errors="replace"))[-_STDERR_CHARACTERS:]
    lines = text.strip().splitlines()[-_STDERR_LINES:]
    return "\nIts stderr ends:\n" + "\n".join(lines) if lines else ""


class CommandLine:
    def __init__(self, argument: str, settings: CommandSettings, root: Path) -> None:
        try:
            words = shlex.split(argument)
        except ValueError as error:
            raise SettingsError(f"cannot split command:{argument}. {error}.") from None
        if not words or not words[0]:
            raise SettingsError("command: needs a program. Write command:./agent.py.")
        self.is_preset = words[0] == _PRESET
        if self.is_preset:
            model = ("--model", settings.model) if settings.model else ()
            skill = ("--allowedTools", "Skill") if settings.skill else ()
            words[:1] = (*_PRESET_WORDS, *skill, *model)
        elif settings.model:
            raise SettingsError(
                f'"command.model" is only for command:{_PRESET}. Put it in "command.args".'
            )
        self._program, *self._words = (*words, *settings.args)
        self._program = self._program.replace("{project}", str(root))
        if _PLACEHOLDER.search(words[0].replace("{project}", "")):
            raise SettingsError(f"command:{argument} has a placeholder for its program. Name one.")
        self._root = root

    def program(self, search_path: str | None) -> str:
        """Find the program.

        A bare name is looked for on the PATH first, and any other in the project's folder.
        """
        found = None if "/" in self._program else shutil.which(self._program, path=search_path)
        # Links are not followed: a virtual environment's Python is one.
        path = Path(found or self._root / self._program).absolute()
        if not path.is_file():
            raise FatalError(
                f'no program "{self._program}". Put it on the PATH, or give its path from the'
                " project's folder."
            )
        if not os.access(path, os.X_OK):
            raise FatalError(f'"{self._program}" cannot be run. Make it executable: chmod +x.')
        return str(path)

    def filled(
        self, prompt: str, system: str, others: Mapping[str, str]
    ) -> tuple[list[str], bytes]:
        """The arguments, and what goes to stdin."""
        words = self._words
        if self.is_preset and prompt.lstrip().startswith("/"):  # It would be run as a command.
            prompt = f"user: {prompt}"
        if system and not self._takes("system"):
            if self.is_preset:
                words = ["--append-system-prompt", "{system}", *words]
            else:
                prompt = f"{system}\n\n{prompt}"
        values = {**others, "prompt": prompt, "system": system, "project": str(self._root)}
        arguments = [_fill(word, values, "--" in words[:place]) for place, word in enumerate(words)]
        return arguments, b"" if self._takes("prompt") else prompt.encode()

    def _takes(self, name: str) -> bool:
        return any(f"{{{name}}}" in word for word in self._words)


def _fill(word: str, values: Mapping[str, str], after_options: bool) -> str:
    """Fill in placeholders in one pass, so that a prompt's own braces stay as they are."""
    filled = _PLACEHOLDER.sub(lambda match: values[match[1]], word)
    if "\0" in filled:
        raise ModelError("an argument cannot hold a NUL. Let the program read stdin instead.")
    # To many parsers, @NAME is a file of further arguments, even after "--".
    marks = ("@",) if after_options else ("@", "-")
    return f" {filled}" if filled.startswith(marks) and not word.startswith(marks) else filled
