"""What a case file may cost, and what it may reach."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jinja2
import pytest
from loading_helpers import load, refusal, said, write

from pytest_llmeval.loading import limits

VARS = {"a": "x y", "n": 3, "items": ["b", "a"], "people": [{"name": "Al"}, {"name": "Bo"}]}
BIG = '{% set big = "x" * 1000000 %}'
TEMPLATES = [
    '{{ "x" * 10**10 }}',
    "{{ 10**10 * [1] }}",
    "{{ 9 ** (9 ** 9) }}",
    "{{ a | center(10**10) }}",
    '{{ [a] | map("center", 10**10) | first }}',
    "{{ a | indent(10**10, true) }}",
    "{{ a.zfill(10**10) }}",
    '{{ "%9999999999d" | format(1) }}',
    '{{ "%*d" % (10**10, 1) }}',
    "{{ [1] | batch(10**10, 0) | list }}",
    "{{ [1] | slice(10**10) | list }}",
    "{{ [1] | tojson(10**10) }}",
    "{{ 1 | round(-(10**10)) }}",
    BIG + '{{ big | replace("x", big) }}',
    BIG + '{{ big.replace("", big) }}',
    BIG + "{{ big | join(big) }}",
    BIG + "{{ big.join(big) }}",
    BIG + '{{ ("%(k)s" * 100000) % {"k": big} }}',
    BIG + "{% for i in range(99999) %}{{ big }}{% endfor %}",
    "{% set b %}{% for i in range(99999) %}" + "x" * 99999 + "{% endfor %}{% endset %}",
    "{% set a = a ~ a %}" * 50,
    "{% set a = a + a %}" * 50,
    "{% set a = [a, a] %}" * 50 + "{{ a }}",
    "{% set n = n * n %}" * 50,
    "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
    "{% macro f(k) %}{% if k %}{{ f(k - 1) }}{{ f(k - 1) }}{% endif %}{% endmacro %}{{ f(50) }}",
    '{{ (["x"] * 99999) | sort(attribute="0." * 99999 ~ "0") }}',
    '{{ ("\u4e00 " * 9000000).split() }}',
    "{{ n + 1 }}" * 5000,
    BIG + "{% for i in big %}{% for j in big if not j %}{% endfor %}{% endfor %}",
    BIG + '{{ big | map("center", 9000000) | list | length }}',
]
UNDER_A_CAP = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (600 * 2**20,) * 2)
from loading_helpers import refusal
from pytest_llmeval.loading import limits
limits.MAX_TEMPLATE_SECONDS = 0.2
for path in sorted(Path(sys.argv[1]).iterdir()):
    print(refusal(path.parent, path.read_bytes(), path.name))
"""


def with_template(template):
    return json.dumps([{"prompt": template, "vars": VARS, "must": "x"}])


def aliases(first, count, times):
    lines = [f"- &a{n + 1} [{', '.join([f'*a{n}'] * times)}]" for n in range(count)]
    return "\n".join([f"- &a0 {first}", *lines])


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory holds on Linux")
def test_each_limit_refuses_under_a_cap_on_memory(tmp_path):
    files = {
        f"t{n:02}.json": (with_template(template), "the template of .* (makes|takes|has) ")
        for n, template in enumerate(TEMPLATES)
    }
    numbers = ", ".join(["1"] * 5000)
    files |= {
        "values.yaml": (aliases("x", 12, 9), "aliases expand to more than .* values"),
        "text.yaml": (aliases("x" * 100_000, 4, 9), "aliases expand to more than .* characters"),
        "chain.yaml": (aliases("x", 2000, 1), "nested more than 64"),
        "deep.yaml": ("[" * 100_000, "nested more than 64"),
        "deep.json": ("[" * 100_000, "nested more than 64"),
        "deep.jsonl": ('{"a":' * 100_000, "nested more than 64"),
        "defaults.yaml": (
            f"defaults: {{vars: {{a: [{numbers}]}}}}\ncases: [{numbers}]",
            '"defaults" hands out more',
        ),
    }
    for name, (text, _) in files.items():
        write(tmp_path / name, text.encode())
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, tmp_path],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    for name, line in zip(sorted(files), done.stdout.splitlines(), strict=True):
        assert re.match(rf"{name}:\d+: {files[name][1]}", line), line


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert refusal(tmp_path, "cases_from: big.txt").startswith("big.txt:1: larger than 100 MB")


def test_a_file_of_countless_small_values_is_refused_unparsed(tmp_path):
    message = refusal(tmp_path, f"[{'1,' * (limits.MAX_FILE_VALUES + 1)}]")
    assert "more than 5,000,000 lines and values" in message


def test_the_templates_of_a_file_share_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_TEMPLATE_CHARACTERS", 250)
    rows = [
        f"- {{id: {n}, prompt: '{{{{ a * 100 }}}}', vars: {{a: x}}, must: x}}" for n in range(9)
    ]
    assert refusal(tmp_path, "\n".join(rows)).startswith("a.yaml:3: the template")


@pytest.mark.parametrize(
    "template",
    [
        "{{a}} {{ n }} {# note #}{ {{ a }} }",
        "{{ items | sort | join(', ') | upper }} {{ items[:1] }} {{ a.split(' ')[-1] }}",
        "{% for p in people if p.name != 'Al' %}{{ loop.index }}/{{ loop.length }}{% endfor %}",
        "{% for k, v in people[0].items() %}{{ k ~ '=' ~ v }}{{ loop.cycle(1, 2) }}{% endfor %}",
        "{{ people | map(attribute='name') | select('ne', 'Bo') | list | tojson }}",
        "{{ '%05.1f%%' | format(n * 2 ** 3) }} {{ '-' * n }} {{ a | indent(2, true) | center(9) }}",
        "{% set s = namespace(t=0) %}{% for i in range(n) %}{% set s.t = i %}{% endfor %}{{ s.t }}",
        "{% macro m(x) %}<{{ x }}>{% endmacro %}{{ m(a) }} {{ ','.join(items).replace('a', 'c') }}",
        "{{ absent | default('none') }}{% if absent is not defined and n in [3] %}!{% endif %}",
        "{% for x in [[1], 2] recursive %}{{ loop(x) if x is iterable else x }}{% endfor %}",
        "{% filter upper %}{{ a }}{% endfilter %}{% raw %}{{ b }}{% endraw %}",
    ],
)
def test_ordinary_templates_render_as_in_jinja2(tmp_path, template):
    (case,) = load(tmp_path, with_template(template), "a.json").cases
    assert said(case) == [jinja2.Template(template).render(VARS)]


@pytest.mark.parametrize(
    "template",
    [
        "{{ cycler.__init__.__globals__ }}",
        "{{ '{0.__class__}'.format(a) }}",
        "{{ a | attr('__class__') }}",
        "{{ a['__class__'] }}",
        "{{ a.ljust(5) }}",
        "{{ lipsum(5) }}",
        "{{ '%9d' is odd }}",
        "{% include 'a.json' %}",
    ],
)
def test_a_template_reaches_nothing_but_its_values(tmp_path, template):
    message = refusal(tmp_path, with_template(template), "a.json")
    assert re.match(r"a\.json:1: (the template of .* fails|undefined variable)", message)


def test_a_yaml_tag_runs_nothing(tmp_path):
    text = f"- !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    assert "is not supported" in refusal(tmp_path, text)
    assert not (tmp_path / "made").exists()


def test_nothing_outside_the_project_is_read(tmp_path):
    outside, root = write(tmp_path / "private.yaml", "private: words"), tmp_path / "project"
    root.mkdir()
    (root / "link.yaml").symlink_to(outside)
    (root / "folder").symlink_to(tmp_path)
    for name in ("../private.yaml", outside, "link.yaml", "folder/private.yaml"):
        for text in (f"cases_from: {name}", f"persona: {name}", f"- {{prompt: p, rubric: {name}}}"):
            assert "is outside the project" in refusal(root, text)
    for name in ("link.yaml", "folder/private.yaml"):
        assert "a link out of the project" in refusal(root, "private: words", name)


def test_the_manual_states_every_limit():
    manual = (Path(__file__).parents[2] / "docs" / "files.md").read_text("utf-8")
    table = manual.partition("## Limits")[2]
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            millions = f"{value / 1e6:g}"
            assert re.search(rf"\b({value:,}|{millions} (million|MB))\b", table), name
