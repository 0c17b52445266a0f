"""The checks `javascript`, `python` and `transformed`."""

import json
import math
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct, structs

from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import CheckError
from pytest_llmeval.promptfoo.models import native_of, prompt_text, response_of
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptBroken, ScriptFile, ScriptRaised, Scripts
from pytest_llmeval.promptfoo.values import parsed, text_or_json
from pytest_llmeval.system.serial import short_digest

PARSE_JSON = "json"
"""A step of `transformed` that needs no Node: a JSON answer becomes its value."""

_LONGEST_SUBJECT = 60


class _Code(Struct, frozen=True):
    """Inline code, or `file://PATH` with an optional `:FUNCTION`."""

    text: str
    scripts: Scripts
    file: ScriptFile | None
    is_python: bool

    @classmethod
    def read(cls, node: Node, scripts: Scripts, is_python: bool = False) -> "_Code":
        text = node.text() if "\n" in node.text().strip() else node.text().strip()
        file = scripts.find(text) if text.startswith(SCHEME) else None
        if text.startswith(SCHEME) and not file:
            raise node.mistake(f'no script "{text}"', "Give its path from the project's folder.")
        return cls(text, scripts, file, is_python)

    def __call__(self, usual_name: str, output: object, context: object) -> Any:
        try:
            if self.file:
                return self.scripts.call_file(self.file, usual_name, output, context)
            return self.scripts.call_inline(self.text, output, context, is_python=self.is_python)
        except ScriptBroken as error:
            raise CheckError(f"{self}: {error}") from None

    def __str__(self) -> str:
        line = " ".join(self.text.removeprefix(SCHEME).split())
        if len(line) <= _LONGEST_SUBJECT:
            return line
        return f"{line[:_LONGEST_SUBJECT]}… {short_digest(line)[:4]}"


def _context(answer: Answer) -> dict[str, Any]:
    """The second argument of promptfoo's assertions and transforms."""
    case, response = answer.case, response_of(answer.reply, answer.text)
    return {
        "vars": case.vars,
        "prompt": prompt_text(case.messages),
        "test": {"vars": case.vars, "metadata": case.metadata},
        "providerResponse": response,
        "metadata": response.get("metadata") or {},
    }


class _Assertion(Check):
    cumulative = True
    scripts: ClassVar[Scripts]

    value: str
    threshold: float | None = None
    negate: bool = False
    config: dict[str, Any] | None = None
    _code: _Code | None = None

    @property
    def subject(self) -> str:
        return f"not {self._code}" if self.negate else str(self._code)

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        code = _Code.read(node.option("value"), self.scripts, is_python=self.key == "python")
        return [structs.replace(self, _code=code)]

    def evaluate(self, answer: Answer) -> Verdict:
        assert self._code is not None
        context = _context(answer) | {"config": self.config or {}}
        try:
            given = self._code("get_assert", context["providerResponse"]["output"], context)
        except ScriptRaised as error:  # Such as JSON.parse on prose. Negated, it still fails.
            return Verdict(False, f"{self._code} raised {error}")
        passed, score, reason = self._read(given)
        if isinstance(given, bool):
            score = float(passed != self.negate)
        detail = f"{self.subject}: {reason or f'gave {text_or_json(given):.80}'}"
        return Verdict(passed != self.negate, detail, score)

    def _read(self, given: Any) -> tuple[bool, float, str]:
        """Read a flag, a score, or `{pass, score, reason}`. Python may also give them as text."""
        if self.key == "python" and isinstance(given, str):
            given = parsed(given if given.startswith("{") else given.lower(), otherwise=given)
        if isinstance(given, bool):
            return given, float(given), ""
        if isinstance(given, int | float) and math.isfinite(given):
            is_enough = given > 0 if self.threshold is None else given >= self.threshold
            return is_enough, given, ""
        passed = given.get("pass", given.get("pass_")) if isinstance(given, dict) else None
        if not isinstance(passed, bool):
            wanted = "true, false, a score, or {pass, score, reason}"
            raise CheckError(f"{self._code} gave {json.dumps(given):.80}, not {wanted}")
        score = given.get("score", float(passed))
        if self.key == "python" and self.threshold is not None:
            passed = passed and score >= self.threshold
        return passed, score, str(given.get("reason") or "")


class _Transform:
    """Changes an answer before it is checked. All the checks of one item share the work."""

    def __init__(self, steps: list[_Code], context: _Code | None) -> None:
        self.name = ", ".join(str(step) for step in steps if step.text != PARSE_JSON)
        self._steps = steps
        self._context = context
        self._last: tuple[Answer, Answer | ScriptRaised] | None = None

    def __call__(self, answer: Answer) -> Answer | ScriptRaised:
        last = self._last
        if not last or last[0] is not answer:
            try:
                last = (answer, self._applied(answer))
            except ScriptRaised as error:
                last = (answer, error)
            self._last = last
        return last[1]

    def _applied(self, answer: Answer) -> Answer:
        context = _context(answer)
        whole = output = context["providerResponse"]["output"]
        for step in self._steps:
            if step.text != PARSE_JSON:
                output = step("get_transform", output, context)
                if output is None:
                    raise ScriptRaised(f"{step} gave nothing")
            elif isinstance(output, str):
                whole = output = parsed(output, otherwise=output)
        case, text = answer.case, text_or_json(output)
        if self._context:
            found = self._context("get_transform", whole, context)
            passages = found if isinstance(found, list) else [found]
            if not passages or not all(isinstance(item, str) and item for item in passages):
                raise ScriptRaised(f"{self._context} gave no passages")
            case = structs.replace(case, context=tuple(Passage(text=item) for item in passages))
        native = native_of(context["providerResponse"] | {"output": output})
        reply = structs.replace(answer.reply, text=text, native=native)
        last = (structs.replace(exchange, reply=reply) for exchange in answer.exchanges[-1:])
        exchanges = (*answer.exchanges[:-1], *last)
        return structs.replace(answer, text=text, reply=reply, case=case, exchanges=exchanges)


class _Transformed(Check):
    key = "transformed"
    cumulative = True
    scripts: ClassVar[Scripts]

    check: Check
    transform: _Transform
    targets: tuple[str, ...]

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        known = {name: key for name, key in source.registry.checks.items() if name != cls.key}
        fields = node.mapping(("by", "context_by", "targets", *known))
        steps = [_Code.read(n, cls.scripts) for n in _items(fields, "by")]
        contexts = [_Code.read(n, cls.scripts) for n in _items(fields, "context_by")]
        transform = _Transform(steps, next(iter(contexts), None))
        targets = fields["targets"].texts() if "targets" in fields else source.targets
        inner = structs.replace(source, fields={**source.fields, **fields}, targets=targets)
        checks = [
            cls(check, transform, targets)
            for name, key in known.items()
            if name in fields and key.read
            for check in key.read(fields[name], inner)
        ]
        if not checks:
            raise node.mistake('"transformed" holds no check', 'Add one, such as "must".')
        return checks

    @classmethod
    def schema(cls) -> dict[str, Any]:
        return {"type": "object"}

    @property
    def needs(self) -> tuple[str, ...]:
        return self.check.needs

    @property
    def hard(self) -> bool:
        return self.check.hard

    @property
    def prohibits(self) -> bool:
        return self.check.prohibits

    @property
    def needs_whole_reply(self) -> bool:
        return self.check.needs_whole_reply

    @property
    def label(self) -> str:
        return f"{self.check.key} {self.subject}".rstrip()

    @property
    def subject(self) -> str:
        name = self.transform.name
        return f"{self.check.subject} of {name}".strip() if name else self.check.subject

    def asks_judge(self, answer: Answer) -> bool:
        seen = self._seen(answer)
        return isinstance(seen, Answer) and self.check.asks_judge(seen)

    def __call__(self, answer: Answer) -> CheckResult:
        seen = self._seen(answer)
        if isinstance(seen, Answer):
            result = self.check(seen)
        else:
            result = self.check._result(self.check.key, False, f"the transform failed: {seen}")
        return structs.replace(result, subject=self.subject)

    def _seen(self, answer: Answer) -> Answer | ScriptRaised:
        seen = self.transform(answer)
        if not isinstance(seen, Answer):
            return seen
        return structs.replace(seen, case=structs.replace(seen.case, targets=self.targets))


def _items(fields: dict[str, Node], key: str) -> list[Node]:
    return fields[key].items() if key in fields else []


def checks_that_run(runner: Scripts) -> list[type[Check]]:
    """Make the check classes of one project."""

    class JavaScript(_Assertion):
        """promptfoo's `javascript` assertion: inline code, or `file://PATH`."""

        key = "javascript"
        scripts = runner

    class Python(_Assertion):
        """promptfoo's `python` assertion: inline code, or `file://PATH`."""

        key = "python"
        scripts = runner

    class Transformed(_Transformed):
        """Checks on the answer as the scripts in `by` change it."""

        scripts = runner

    return [JavaScript, Python, Transformed]
