"""`command:PROGRAM`. It runs from the test's process, and several threads may ask at once."""

import os
import time

from msgspec import structs

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_out
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.reading import env_problem
from pytest_llmeval.errors import ModelError, SettingsError
from pytest_llmeval.formats.prices import Pricing, Tokens
from pytest_llmeval.models.api.faults import one_line
from pytest_llmeval.models.app.workspace import SkillFolder, Workspace, fresh_workspace
from pytest_llmeval.models.command.line import CommandLine, prompt_of, system_of, variables_of
from pytest_llmeval.models.command.output import OutOfTurns, Output, Unusable
from pytest_llmeval.system.processes import Program
from pytest_llmeval.system.serial import digest

_STDERR_LINES, _STDERR_CHARACTERS = 10, 1500
_CHARACTERS_AFTER_AN_ERROR = 4000


class CommandModel(Model):
    supports_tools = supports_logprobs = False
    _without_tools = 'It runs its own tools. Remove "tools" from the case.'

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
        self.name = f"command:{source.argument}"
        self._line = CommandLine(source.argument, settings, source.root)
        if self._line.is_preset:
            settings = structs.replace(settings, output="stream-json")
        self._settings = settings
        self._timeout_ms = source.settings.timeout_ms
        self._pricing = Pricing(self.name, options.price, None)
        under = ".claude/skills" if self._line.is_preset else "skills"
        self._skill = (
            SkillFolder.read(source.root / settings.skill, under) if settings.skill else None
        )
        self.version = digest(source.argument, settings, self._skill)

    def turn_limit(self) -> int:
        conversation = CONVERSATION.get() or ConversationState()
        return (
            self._settings.max_turns
            if conversation.turns_left is None
            else max(1, conversation.turns_left)
        )

    def answer(self, request: Request) -> Reply:
        self.refuse_unsupported([request])
        given = variables_of(self.name, self._settings.env)
        skill = self._skill.copy(system_of(request)) if self._skill else []
        with fresh_workspace([*skill, *request.files]) as workspace:
            reply = self._run(request, workspace, given)
            files, more = workspace.written(self._settings)
        return structs.replace(reply, files=files, more_files=more)

    def _run(self, request: Request, workspace: Workspace, variables: dict[str, str]) -> Reply:
        program, given = self._program(request, workspace, variables)
        output, started = Output(self._settings, self.turn_limit()), time.perf_counter()
        conversation = CONVERSATION.get() or ConversationState()
        limit = conversation.timeout_ms or self._timeout_ms

        def so_far() -> Reply:
            return self._finished(output.reply(), started)

        def as_evidence() -> Reply:
            reply = so_far()
            return structs.replace(reply, text=reply.text[-_CHARACTERS_AFTER_AN_ERROR:])

        conversation.partial_reply = as_evidence
        try:
            output.finish(program.run(given, limit / 1000, output.take))
        except OutOfTurns:
            return so_far()
        except TimeoutError:
            problem = str(timed_out(limit))
        except OSError as error:
            problem = f"{self.name} cannot be started: {error.strerror}"
        except Unusable as error:
            problem = f"{self.name} {one_line(str(error))}"
        else:
            return so_far()
        # Out here it is chained to no error that may quote a secret.
        raise ModelError(problem + _end_of_stderr(program))

    def _program(
        self, request: Request, workspace: Workspace, passed_on: dict[str, str]
    ) -> tuple[Program, bytes]:
        skill = str(workspace.folder / self._skill.place) if self._skill else ""
        facts = {"skill": skill, "max_turns": str(self.turn_limit())}
        # Claude Code reads a skill only if its model chooses to, so it is handed the text as well.
        system = "" if self._skill and not self._line.is_preset else system_of(request)
        arguments, given = self._line.filled(prompt_of(request), system, facts)
        variables = {f"LLMEVAL_{name.upper()}": value for name, value in facts.items() if value}
        variables |= workspace.variables | passed_on
        path = self._line.program(variables.get("PATH"))
        return Program([path, *arguments], workspace.folder, variables), given

    def _finished(self, reply: Reply, started: float) -> Reply:
        usage, cost = reply.usage, reply.cost
        if self._pricing.price:
            tokens = Tokens(usage.input_tokens, usage.output_tokens) if usage else None
            cost = self._pricing.cost(tokens)
        return structs.replace(
            reply,
            model=one_line(reply.model) or self.name,
            latency_ms=(time.perf_counter() - started) * 1000,
            version=self.version,
            cost=cost,
        )


def _end_of_stderr(program: Program) -> str:
    """Quote the end of stderr. It is masked before it is cut, or half a secret could be left."""
    text = mask_secrets(program.errors.decode(errors="replace"))[-_STDERR_CHARACTERS:]
    lines = text.strip().splitlines()[-_STDERR_LINES:]
    return "\nIts stderr ends:\n" + "\n".join(lines) if lines else ""
