"""The command line and the variables that a program is started with."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from pytest_llmeval.core.masking import VARIABLE, add_secret
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.errors import FatalError, ModelError, SettingsError
from pytest_llmeval.system.serial import well_formed

CLAUDE_CODE = "claude-code"

_PLACEHOLDER = re.compile(r"\{(prompt|system|skill|max_turns|project)\}")
_CLAUDE_CODE = (
    *("claude", "--print", "--output-format", "stream-json", "--verbose"),
    *("--max-turns", "{max_turns}", "--permission-mode", "acceptEdits"),
)

ALLOWED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")


class CommandLine:
    def __init__(self, argument: str, settings: CommandSettings, root: Path) -> None:
        try:
            words = shlex.split(argument)
        except ValueError as error:
            raise SettingsError(f"cannot split command:{argument}. {error}.") from None
        if not words or not words[0]:
            raise SettingsError("command: needs a program. Write command:./agent.py.")
        self.is_preset = words[0] == CLAUDE_CODE
        if self.is_preset:
            model = ("--model", settings.model) if settings.model else ()
            skill = ("--allowedTools", "Skill") if settings.skill else ()
            words[:1] = (*_CLAUDE_CODE, *skill, *model)
        elif settings.model:
            raise SettingsError(
                f'"command.model" is only for command:{CLAUDE_CODE}. Put it in "command.args".'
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


def prompt_of(request: Request) -> str:
    """Write the program's prompt. It has no memory, so a later turn holds all the earlier ones."""
    said = [message for message in request.messages if message.role != "system"]
    if len(said) == 1:
        return well_formed(said[0].content)
    # Further lines are indented, so that no answer can pass for a message from the user.
    return well_formed("\n".join(f"{m.role}: " + "\n  ".join(m.content.splitlines()) for m in said))


def system_of(request: Request) -> str:
    return well_formed("\n\n".join(m.content for m in request.messages if m.role == "system"))


def variables_of(name: str, given: Mapping[str, str]) -> dict[str, str]:
    """The variables that a program is given. Read for each request: a fixture may set them."""

    def secret(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise FatalError(f"{name} needs the variable {match[1]}. Set it.")
        if match[1] not in ALLOWED:
            add_secret(value)
        return value

    passed_on = {key: os.environ[key] for key in ALLOWED if key in os.environ}
    return passed_on | {key: VARIABLE.sub(secret, value) for key, value in given.items()}
