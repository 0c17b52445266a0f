"""The configs on which promptfoo_verdicts.py compares: seeded random tests, and fixed files."""

import json
import random

import yaml

PIECES = [
    *("Paris", "paris", "PARIS", "Parisian", "yes", "No", "42", "4.20", "-8", "1e3", "true", "a,b"),
    *("Straße", "STRASSE", "é", "e\u0301", "İ", "ΟΔΟΣ", "北京", "４２", "٤٢", "it's", "it’s", "#1"),
    *('"q"', "a: b", "x_y", "[1]", "{", "}", "$5", "a.b", "\\n", "*", "no_hit", "😀"),
]
GAPS = [" ", " ", " ", "  ", "\n", "\t", ", ", "", "\xa0", "\r\n"]
JSON_ANSWERS = [
    *('{"a": 1}', '{"a":1.0}', ' {"a": true} ', '{"a": "1"}', '{"b": [1, 2], "a": 1}', "[1, 2]"),
    *("null", "42", '"text"', "NaN", "{a: 1}", "{'a': 1}", '{"a": 1,}', '{"a": 1', "{}", "{name}"),
    *('Here: {"a": 1} and {"b": 2}.', '```json\n{"a": 1}\n```', '[{"a": 1}]', '{"x": {"a": 1} }'),
    *('{"a": "}"}', '{"a": 1 // one\n}', '{"a": null}', '{"a": "ab12"}', "no } here {:", "plain"),
]
SCHEMAS = [
    {"type": "object", "required": ["a"]},
    {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
    {"type": "object", "properties": {"a": {"type": "string", "pattern": r"^\w+\d$"}}},
    {"type": "object", "properties": {"a": {"type": "number", "nullable": True}}},
    {"type": "array", "items": [{"const": 1}, {"const": 2}], "minItems": 2, "maxItems": 2},
    "type: object\nadditionalProperties: false",
]
REGEX_PARTS = [
    *(r"\d+", r"\w+", r"\W", r"\s", r"\S+", r"\b", r"\D", "[A-Z]", "[^a-z]", r"[\w-]", r"[\s\d]"),
    *(
        ".*",
        ".",
        "Paris",
        "(yes|No)",
        "[Pp]aris",
        r"(?<n>\w)\k<n>",
        r"(a)?\1",
        r"\.",
        r"\$",
        "s{,2}",
    ),
    *(r"\d{2}", "(?!P)", "(?<=a)", "[^]", r"\A", r"\/", "é", "[[]", r"\n", r"\u5317", "s+?"),
]
TEXT_KINDS = ["equals", "contains", "icontains", "starts-with", "levenshtein", "regex", "regex"]
LIST_KINDS = ["contains-any", "contains-all", "icontains-any", "icontains-all"]
JSON_KINDS = ["is-json", "contains-json", "equals-json"]


class Maker:
    def __init__(self, seed, with_models=False):
        self.random = random.Random(seed)
        self.with_models = with_models

    def text(self, most=4):
        pick = self.random.choice
        text = "".join(pick(PIECES) + pick(GAPS) for _ in range(self.random.randint(1, most)))
        return (
            (text if self.random.random() < 0.3 else text.rstrip())
            .replace("{{", "{ {")
            .replace("{#", "{ #")
        )

    def near(self, answer):
        """Often so like the answer that a small thing decides."""
        start, end = sorted(self.random.choices(range(len(answer) + 1), k=2))
        part = self.random.choice([answer, answer, answer[:end], answer[start:end], self.text(1)])
        change = self.random.choice([str, str, str, str.upper, str.lower, str.strip])
        return change(part) or "x"

    def assertion(self, answer):
        pick, chance = self.random.choice, self.random.random
        kinds = JSON_KINDS if answer in JSON_ANSWERS else [*TEXT_KINDS, *LIST_KINDS, "limit"]
        kind = pick(["similar", "llm-rubric", "contains"] if self.with_models else kinds)
        made = {"type": kind, "value": pick([self.near(answer)] * 8 + ["{{ other }}"])}
        if kind == "regex":
            parts = self.random.choices(REGEX_PARTS, k=self.random.randint(1, 2))
            parts = dict.fromkeys(parts)  # A group's name may be given once.
            made["value"] = pick(["", "", "^"]) + "".join(parts) + pick(["", "", "$"])
        elif kind in LIST_KINDS:
            items = [self.near(answer), pick([self.near(answer), 42, "{{other}}"])]
            made["value"] = pick([items, items, 'Paris , yes,"a,b"', "42,No"])
        elif kind == "levenshtein" and chance() < 0.8:
            made["threshold"] = pick([0, 1, 2, 3.5, 8])
        elif kind == "limit":
            made = {"type": pick(["latency", "cost"]), "threshold": 100_000}
        elif kind == "equals-json":
            values = [{"a": 1}, {"a": True}, {"a": 1, "b": [1, 2]}, [1, 2], 42, {"a": None}]
            made = {"type": "equals", "value": pick(values)}
        elif kind in JSON_KINDS:
            made = {"type": kind} | ({"value": pick(SCHEMAS)} if chance() < 0.6 else {})
        elif kind == "similar":
            made["value"] = pick([self.text(), answer, [self.text(), answer + " x"]])
            made |= {"threshold": pick([0.33, 0.61, 0.93])} if chance() < 0.7 else {}
        elif kind == "llm-rubric":
            made["value"] = f"It mentions {pick(['Paris', 'yes', 'a', 'e'])}"
            made |= {"threshold": 0.8} if chance() < 0.3 else {}
        made["type"] = ("not-" if chance() < 0.35 else "") + made["type"]
        return made | ({"weight": pick([0, 0.5, 2, 3])} if chance() < 0.25 else {})

    def test(self, number):
        pick, chance = self.random.choice, self.random.random
        is_json = chance() < 0.25 and not self.with_models
        answer = pick(JSON_ANSWERS) if is_json else self.text()
        assertions = [self.assertion(answer) for _ in range(pick([1, 1, 1, 2, 3]))]
        if chance() < 0.15 and not self.with_models:
            members = [self.assertion(answer) for _ in range(pick([2, 3]))]
            extras = pick([{}, {"threshold": 0.5}, {"threshold": 0.3, "weight": 2}, {"weight": 0}])
            assertions = [*assertions[1:], {"type": "assert-set", "assert": members} | extras]
        test = {"vars": {"answer": answer, "other": self.text(1)}, "assert": assertions}
        test |= {"threshold": pick([0.25, 0.5, 0.7, 1])} if chance() < 0.3 else {}
        return test | {"metadata": {"n": number}}


def random_config(seed, count, server=None):
    maker = Maker(seed, with_models=bool(server))
    config = {"prompts": ["{{answer}}"], "providers": ["echo"]}
    if server:
        options = {"apiBaseUrl": server, "apiKey": "none"}
        graders = {"text": "openai:chat:judge", "embedding": "openai:embedding:letters"}
        provider = {kind: {"id": name, "config": options} for kind, name in graders.items()}
        config["defaultTest"] = {"options": {"provider": provider}}
    return {
        "promptfooconfig.json": json.dumps(config | {"tests": list(map(maker.test, range(count)))})
    }


def _numbered(text):
    tests = [t | {"metadata": {"n": f"yaml-{n}"}} for n, t in enumerate(yaml.safe_load(text))]
    return yaml.safe_dump(tests)


CELLS = [
    *("Paris", "paris", "equals: Paris", "contains: Par", "icontains:PAR", "not-contains:Par"),
    *('"contains-any: Rome, Paris"', '"contains-all:P,z"', '"icontains-all: p, ""s"""', "is-json"),
    *("starts-with: Pa", r"regex:^P\w+$", "levenshtein(1):Pari", "levenshtein:Pari", "Note: Paris"),
    *("not-is-json", "contains-json", "latency(100000)", "cost(1)", "not-equals:Paris", "{{text}}"),
]
ROWS = [
    f"{text},{cell},{second},row,{threshold}"
    for cell in CELLS
    for text in ("Paris", " Paris ", '"{""a"": 1}"', "Note: Paris")
    for second, threshold in (("", ""), ("contains:zzz", "0.5"))
]
FILES = {
    "promptfooconfig.yaml": """
prompts:
  - '{{text}}'
  - {raw: 'Say {{ text | upper }}{% if tone %} ({{ tone }}){% endif %}', label: loud}
  - file://prompts/*.txt
  - file://prompts/long.md
  - file://prompts/chat.json
  - file://prompts/chat.yaml
  - '{"ask": "{{text}}", "n": [1]}'
  - '{# why #}{{ numbers }} {{ text | dump }} {{ gone | default("none") }}'
providers: [echo]
assertionTemplates: {polite: {type: not-icontains, value: stupid}}
defaultTest:
  vars: {tone: calm, numbers: [1, 2.5]}
  assert: [$ref: '#/assertionTemplates/polite']
tests:
  - file://tests/*.yaml
  - file://rows.csv
  - file://more.jsonl
  - {vars: {text: Alpha}, assert: [{type: equals, value: 'file://docs/a.txt'}], metadata: {n: file}}
  - {vars: {text: 012}, assert: [{type: contains, value: 12}], metadata: {n: octal}}
  - {vars: {text: 1.10}, assert: [{type: contains, value: '1.10'}], metadata: {n: decimal}}
  - {vars: {text: no}, assert: [{type: contains, value: no}], metadata: {n: word}}
  - {vars: {text: TRUE}, assert: [{type: contains, value: 'true'}], metadata: {n: flag}}
scenarios:
  - config: [{vars: {tone: dry}}, {vars: {tone: warm}, assert: [{type: contains, value: warm}]}]
    tests: [{vars: {text: Oslo}, assert: [{type: contains, value: Oslo}], metadata: {n: scenario}}]
""",
    "prompts/two.txt": "First {{text}}\n---\n  Second {{text}}  \n\n",
    "prompts/long.md": "# Task\n\n{{text}}\n",
    "prompts/chat.json": '[{"role": "system", "content": "Be {{tone}}."},'
    ' {"role": "user", "content": "{{text}}"}]',
    "prompts/chat.yaml": "- {role: user, content: Hi}\n- {role: assistant, content: Yo}\n"
    "- {role: user, content: '{{text}}'}",
    "tests/a.yaml": _numbered("""
- {vars: {text: [Rome, Paris], tone: [dry, ''] }, assert: [{type: contains, value: Paris}]}
- {vars: {text: 'file://docs/a.txt'}, assert: [{type: equals, value: 'file://docs/a.txt'}]}
- {vars: {text: 'file://docs/*.txt'}, assert: [{type: icontains, value: alpha}]}
- {vars: {text: 'file://docs/data.yaml'}, assert: [{type: is-json, value: 'file://schema.json'}]}
- {vars: {text: 'in {{city}}', city: Bern}, assert: [{type: contains, value: '{{text}}'}]}
- {vars: {text: "line\\n"}, assert: [{type: equals, value: '{{text}}'}]}
- {vars: {text: 'a {{ b }}'}, assert: [{type: contains, value: '{% raw %}{{ b }}{% endraw %}'}]}
- {vars: {text: x}, options: {prefix: 'A ', suffix: ' Z'}, assert: [{type: equals, value: A x Z}]}
- {vars: {text: stupid}, assert: [{type: contains, value: stupid}], threshold: 0.5}
- vars: {text: stupid}
  assert: [{type: icontains, value: s}]
  options: {disableDefaultAsserts: true}
- {vars: {text: only}, prompts: [loud], assert: [{type: contains, value: ONLY}]}
- {vars: ../docs/vars.yaml, assert: [{type: contains-any, value: '{{ wanted }}'}]}
"""),
    "docs/a.txt": "  Alpha\n\n",
    "docs/b.txt": "Beta\n",
    "docs/data.yaml": "a: 1\n",
    "docs/vars.yaml": "text: Lima\nwanted: Quito, Lima\n",
    "schema.json": '{"type": "object", "required": ["a"]}',
    "more.jsonl": '{"vars": {"text": "Kyiv"}, "metadata": {"n": "jsonl"}}\n',
    "rows.csv": "text,__expected,__expected2,__description,__threshold,__metadata:n\n"
    + "".join(f"{row},csv-{number}\n" for number, row in enumerate(ROWS)),
}

FOR_AN_EMPTY_PROMPT = "Say nothing"
EMPTY_ANSWER = {
    "promptfooconfig.yaml": "prompts: ['{{text}}']\nproviders: [echo]\n"
    "defaultTest: {vars: {text: &empty ''}}\ntests:\n"
    + "".join(
        f"- {{assert: [{{type: {no}{kind}, value: '{value}'}}], metadata: {{n: {no}{kind}}}}}\n"
        for kind, value in [("equals", ""), ("contains", "a"), ("regex", "^$"), ("is-json", "")]
        for no in ("", "not-")
    )
}
