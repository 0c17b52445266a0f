"""Turns messages into tokens, by a model's own chat template."""

import difflib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple, NoReturn, Protocol

from jinja2 import TemplateError, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from pytest_llmeval.core.reasoning import opened_block
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Reasoning, Request, ToolDefinition, ToolUse
from pytest_llmeval.errors import FatalError, ModelError, describe
from pytest_llmeval.models.local.tool_calls import (
    Turn,
    native_turns,
    offered,
    plain_turns,
    with_calls,
    with_instructions,
)

# Today's date in a prompt would change the answers overnight.
_TODAY = date(2025, 1, 1)
_SURROGATE = re.compile("[\ud800-\udfff]")
# Hides special-token text from the search for special tokens. No message can hold this mark,
# because lone surrogates are replaced first, and encoding to UTF-8 drops it.
_MARK = "\ud800"
# transformers' own tag for the part of a chat that is trained on. It prints its body.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")

_SWITCHES = ("enable_thinking", "thinking")
"""The variables by which templates turn thinking on and off."""

_HELLO = Message("user", "Hello")
_TOOL = ToolDefinition(
    "probe_tool",
    "Tests the template.",
    '{"type": "object", "properties": {"word": {"type": "string", "description": "Any."}}}',
)
_USE = ToolUse("", _TOOL.name, '{"word": "probe"}', "done", failed=False)


class Tokenizer(Protocol):
    bos_text: str
    eos_text: str

    def special_texts(self) -> list[str]: ...

    def tokenize(self, text: bytes, *, parse_special: bool) -> list[int]: ...

    def text(self, tokens: Sequence[int], *, final: bool) -> str:
        """Unless the text is `final`, a last character that is not yet whole is left out."""

    def ends_reply(self, token: int) -> bool: ...


class Prompt(NamedTuple):
    tokens: list[int]
    opened: str = ""
    """The tag with which the prompt opens the reply's reasoning."""
    thinks: bool = False
    """Whether the reply will begin with reasoning, as far as the template tells."""
    changed_in: int = 1
    """The last revision of the engine that treats these messages differently."""


class ChatTemplate:
    """Gives the tokens that transformers' `apply_chat_template` would.

    Unlike there, `<|im_end|>` inside a message is only text, and a system prompt or tools for
    which the template has no place still reach the model.
    """

    def __init__(
        self,
        source: str,
        vocabulary: Tokenizer,
        *,
        compose: bool = False,
        bos: int | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Compile a template. A bad `source` raises `TemplateError`.

        `compose` puts messages into Unicode's NFC, and `bos` is a token that must come first.
        """
        environment = _environment()
        tree = environment.parse(_GENERATION_TAG.sub(r"\1with", source))
        self._arguments = arguments or {}
        variables = {name.name for name in tree.find_all(nodes.Name)}
        _refuse_misspelt(self._arguments, variables)
        self._can_think = bool(variables & {*_SWITCHES, "reasoning_effort"})
        self._template = environment.from_string(tree)
        self.vocabulary = vocabulary
        self._compose = compose
        self._bos = bos
        self._has_think_tag = "<think>" in source
        specials = sorted(filter(None, vocabulary.special_texts()), key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, specials)) or '(?!)'})")

    def prompt(self, request: Request) -> Prompt:
        changed_in = 1
        turns, tools = self._turns(request.messages, request.tools)
        if any(turn["role"] == "system" for turn in turns) and not self._takes_system:
            turns = _with_system_in_user_turn(turns)
            changed_in = 2
        text, thinks = self._text(request, turns, tools)
        tokens = self._tokens(text)
        if self._bos is not None and tokens[0] != self._bos:
            tokens.insert(0, self._bos)
            changed_in = 2
        if thinks or text != self._render(turns, tools):
            was_off = request.params.reasoning == "off" or request.json_schema
            changed_in = 2 if was_off and not thinks else 3
        if tools and self._shows == "tools":
            changed_in = 3
        return Prompt(tokens, opened_block(text), thinks, changed_in)

    def _text(
        self, request: Request, turns: list[Turn], tools: Sequence[ToolDefinition]
    ) -> tuple[str, bool]:
        """Render the prompt, and tell whether the model will think after it."""
        reasoning = self._reasoning(request)
        text = self._render(turns, tools, reasoning)
        if reasoning != "off":
            if request.json_schema and self._has_think_tag and not opened_block(text):
                text += "<think>\n"  # The schema would not let the model write this.
            return text, True
        if opened_block(text) == "<think>":  # The template has no switch.
            return f"{text}\n</think>\n\n", False
        if not self._can_think or text.rstrip().endswith("</think>"):
            return text, False
        # Turning it off does nothing on gpt-oss, or after SmolLM3's `/think`.
        return text, text == self._render(turns, tools, "medium")

    def _turns(
        self, messages: Sequence[Message], tools: Sequence[ToolDefinition]
    ) -> tuple[list[Turn], Sequence[ToolDefinition]]:
        """The conversation, and the tools that the template is to show itself."""
        if not tools or self._shows == "no tools":
            return with_instructions(plain_turns(messages), tools), ()
        if self._shows == "tools":
            return plain_turns(messages, listed=False), tools
        return list(native_turns(messages)), tools

    def _reasoning(self, request: Request) -> Reasoning | None:
        """A model thinks only if it is asked to. With `None`, its `template_args` ask."""
        if request.first_words:
            return "off"
        switches = [self._arguments[name] for name in _SWITCHES if name in self._arguments]
        if switches:
            return None if any(switches) else "off"
        if request.params.reasoning:
            return request.params.reasoning
        return None if "reasoning_effort" in self._arguments else "off"

    def reply_tokens(self, text: str) -> list[int]:
        encoded = self._as_text(text).encode(errors="ignore")
        return self.vocabulary.tokenize(encoded, parse_special=False) if encoded else []

    def first_tokens(self, words: Sequence[str]) -> list[list[int]]:
        """For each word, the tokens that spell it in any letter case, or else its first token."""
        # Some tokenizers put a space before a text's first word, but not before a line's.
        skipped = len(self.reply_tokens("\n"))
        found = []
        for word in words:
            forms = (word, word.lower(), word.upper(), word.capitalize())
            lines = (f"\n{space}{form}" for space in ("", " ") for form in forms)
            spellings = [self.reply_tokens(line)[skipped:] for line in lines]
            whole = {tokens[0] for tokens in spellings if len(tokens) == 1}
            found.append(sorted(whole) or spellings[0][:1])
        if not all(found) or len(set().union(*found)) < sum(map(len, found)):
            raise ModelError(f"This model's first token does not tell {', '.join(words)} apart.")
        return found

    def _tokens(self, text: str) -> list[int]:
        parts = self._special.split(text) if _MARK in text else [text]
        tokens = []
        for part in parts:
            encoded = part.encode(errors="ignore")
            tokens += self.vocabulary.tokenize(encoded, parse_special=_MARK not in part)
        if not tokens:
            raise ModelError("The model's chat template made an empty prompt of these messages.")
        return tokens

    @cached_property
    def _takes_system(self) -> bool:
        """Gemma 2's template refuses a system prompt, and Phi-3's leaves it out."""
        return "probe_system" in self._probe([Message("system", "probe_system"), _HELLO])

    @cached_property
    def _shows(self) -> Literal["no tools", "tools", "tools and calls"]:
        """What the template has a place for. Its form of a call must be one that we can read."""
        asked = self._probe([_HELLO], [_TOOL])
        if _TOOL.name not in asked:
            return "no tools"
        called = self._probe([_HELLO, Message("assistant", "", (_USE,))], [_TOOL])
        said = called.rpartition(_HELLO.content)[2]
        if _TOOL.name not in said and "<tool_call>" in asked:
            return "tools"
        for part in [said, *re.split(r"<\|\w+\|>", said)]:
            calls = with_calls(Reply(part), [_TOOL]).tool_calls or ()
            if (_TOOL.name, {"word": "probe"}) in [(call.name, call.arguments) for call in calls]:
                return "tools and calls"
        # A call that passed for text would get past `forbid_tools`.
        raise ModelError(
            "This model writes tool calls in a form that cannot be read here. Serve it with"
            " llama-server, as an openai: model with a base_url."
        )

    def _probe(self, messages: Sequence[Message], tools: Sequence[ToolDefinition] = ()) -> str:
        try:
            return self._render(list(native_turns(messages)), tools)
        except ModelError:
            return ""

    def _render(
        self, turns: list[Turn], tools: Sequence[ToolDefinition], reasoning: Reasoning | None = None
    ) -> str:
        ours = {
            "messages": self._all_as_text(turns),
            "tools": self._all_as_text(offered(tools)) or None,
            "add_generation_prompt": True,
            "bos_token": self.vocabulary.bos_text,
            "eos_token": self.vocabulary.eos_text,
        }
        variables: dict[str, Any] = {"documents": None, **self._arguments, **ours}
        if reasoning is not None:
            variables |= dict.fromkeys(_SWITCHES, reasoning != "off")
        if reasoning == "off":
            variables.setdefault("thinking_budget", 0)
        elif reasoning is not None:
            variables.setdefault("reasoning_effort", reasoning)
        try:
            return self._template.render(variables)
        except Exception as error:  # A template is a program, and may raise anything.
            reason = error.message if isinstance(error, TemplateError) else describe(error)
            raise ModelError(f"The model's chat template failed: {reason}") from None

    def _all_as_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._as_text(key): self._all_as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._all_as_text(item) for item in value]
        return self._as_text(value) if isinstance(value, str) else value

    def _as_text(self, content: str) -> str:
        content = _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", content)
        if self._compose:
            content = unicodedata.normalize("NFC", content)
        return self._special.sub(lambda match: _MARK.join(match[0]) + _MARK, content)


def _with_system_in_user_turn(turns: list[Turn]) -> list[Turn]:
    """Put the system text at the start of the first user turn."""
    texts = [turn["content"] for turn in turns if turn["role"] == "system"]
    rest = [turn for turn in turns if turn["role"] != "system"]
    if rest and rest[0]["role"] == "user":
        texts.append(rest.pop(0)["content"])
    return [{"role": "user", "content": "\n\n".join(filter(None, texts))}, *rest]


def _refuse_misspelt(arguments: Mapping[str, Any], known: set[str]) -> None:
    for name in arguments.keys() - known:
        if nearest := difflib.get_close_matches(name, known, n=1, cutoff=0.68):
            raise FatalError(
                f'"template_args" has "{name}", which the model\'s chat template does not read.'
                f' Did you mean "{nearest[0]}"?'
            )


def _environment() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    return environment


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Write JSON for a template. Jinja's own filter would escape it for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
