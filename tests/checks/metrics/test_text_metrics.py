import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.checks.metrics import json_schema as schemas
from pytest_llmeval.checks.metrics.check import exact_match, rouge_l, substring_contains, token_f1
from pytest_llmeval.checks.metrics.multiple_choice import multiple_choice
from pytest_llmeval.checks.metrics.numeric import numeric
from pytest_llmeval.checks.text import tokenize
from pytest_llmeval.errors import CheckError, MissingPackageError

seeded = settings(derandomize=True, database=None, deadline=None)
english = st.lists(
    st.sampled_from(["the", "Cat", "cat's", "3.5", "a_b", "don’t", "—"])
    | st.text(st.characters(max_codepoint=127), max_size=4),
    max_size=80,
).map(" ".join)


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("It's 3.5_km", "it s 3 5 km"),
        ("电车晚点了，GPT4说", "电 车 晚 点 了 gpt4 说"),
        ("コーヒー・を", "コ ー ヒ ー を"),
        ("Vie\u0323\u0302t NAM", "việt nam"),
        ("Цена — 5 ❤\ufe0f", "цена 5"),
        ("हिन्दी भाषा।", "हिन्दी भाषा"),
    ],
)
def test_tokens(text, tokens):
    assert tokenize(text) == tokens.split()


@pytest.fixture(scope="module")
def rouge_score():
    return pytest.importorskip("rouge_score.rouge_scorer").RougeScorer(["rougeL", "rouge1"])


@seeded
@given(said=english, targets=st.lists(english, min_size=1, max_size=3))
def test_english_scores_equal_rouge_score(rouge_score, said, targets):
    expected = rouge_score.score_multi(targets, said)
    assert rouge_l(said, targets, {}) == pytest.approx(expected["rougeL"].fmeasure)
    assert token_f1(said, targets, {}) == pytest.approx(expected["rouge1"].fmeasure)


@seeded
@given(st.text() | st.text("0123456789,./-e^x² $A(B)\n`"))
def test_any_answer_gets_a_score(said):
    for metric in (exact_match, substring_contains, rouge_l, token_f1, numeric):
        assert 0 <= metric(said, ["1"], {}) <= 1
    assert sum(multiple_choice(said, [letter], {}) for letter in "ABCD") <= 1
    assert schemas.json_schema(said, [], {"schema": {}}) in (0, 1)


def test_exact_and_substring():
    assert exact_match(" NEW\n york ", ["Paris", "New York"], {}) == 1
    assert exact_match("New York.", ["New York"], {}) == 0
    assert substring_contains("In new  Yorkshire", ["New York"], {}) == 1
    assert substring_contains("York", ["New York"], {}) == 0


NUMBERS = {
    "It is $1,450.00.": "1450",
    "a loss of -$5": "-5",
    "−8 °C": "-8",
    "5%-8%": "8%",
    "COVID-19": "19",
    "10 - 3": "3",
    "1,2,3": "3",
    "12,34,567 rupees": "1234567",
    "Ответ: 1\u202f250\xa0000": "1250000",
    r"$12\,500$": "12500",
    "about .5": "1/2",
    "Done...5": "5",
    "2 1/2 cups": "2.5",
    "step 2\n1/2": "0.5",
    "1½": "1.5",
    r"\boxed{\frac{3}{4}}": "0.75",
    "on 1/2/2020": "2020",
    "1/0": "0",
    "1.5e3 m²": "1,500",
    "12 kg of CO2 per m^2": "12",
    "9.8 m s^-2, or m s^{-2}, or м⁻²": "9.8",
    r"6.02 \times 10^{23}": "6.02e23",
    "3×10⁻² m": "0.03",
    "2^{10}": "1024",
    "10⁻³": "0.001",
    r"\frac{-1}{2}": "-0.5",
    "答案是-４２。": "-42",
    "9007199254740993": "9007199254740993",
    "It is −**4**.": "-4",
    "EUR30, or Rs40": "40",
    r"$\dfrac 3{4}$": "0.75",
    r"-3 \frac{1}{4}": "-3.25",
    r"\frac{1.5}{3}": "0.5",
    "2 and 1/2 hours": "2.5",
    "about 3 / 4": "0.75",
    r"\$1,\!250,\!000": "1250000",
    r"1\;000": "1000",
    "70 000 km": "70000",
    "CHF 1'250": "1250",
    "3,75 €": "3.75",
    "0,125": "1/8",
    r"2{,}5": "2,5",
    "1.234,56 €": "1234.56",
    "1\xa0234,5": "1234.5",
    "1.250.000 đồng": "1250000",
    "√16 = 4": "4",
    "We use √2. So 7": "7",
    "2π ≈ 6.28": "6.28",
    "It is 78.5, using π.": "78.5",
    r"90^\circ": "90",
    r"\boxed{3} is wrong, so \boxed{x = 5}. Check: 5 + 1 = 6": "5",
    r"\boxed{18 \text{ eggs in 2 days}} by step 3": "18",
    r"\boxed{\text{18 eggs}} by step 3": "18",
    r"It is 9, by \boxed{F = ma}": "9",
    r"The final answer is $\boxed{\frac{1}{4}}$. I hope all 3 steps help.": "0.25",
    "<answer>12</answer> in 3 steps": "12",
    "#### 72\nQuestion 2": "72",
    "#### 1. Add\nThat makes 5": "5",
    "## Final Answer\n\n**$40** for 2 days": "40",
    "Final answer: the 3 boxes hold 18 eggs. Step 4 shows why.": "18",
    "The answer is 18, because 6 × 3 fills 2 trays.": "18",
    "The answer is 3 + 4 = 7. That took 2 steps.": "7",
    "Answer: 42 cm\nSee figure 3.": "42",
    "Answer: 16 eggs are laid each day. She sells 9.": "9",
    "Answer:\n1. Add them.\n2. That makes 9.": "9",
    "The answer is 4. No wait, the answer is 6. Sorry for the 2 tries.": "6",
    "The correct answer is x = 4. Check: 2 * 4 = 8": "4",
    "Final answer: 18, 6 more than before": "18",
    r"\boxed{1.5e+3}": "1500",
    "答案是12。共3步。": "12",
}
FORMULAS = [
    *(r"\boxed{3!}", r"\boxed{2x}", r"\boxed{3:4}", r"\boxed{x^2+1}", r"\boxed{1.\overline{3}}"),
    *("4√2", "2 * sqrt(3)", r"\sqrt[3]{4}", r"1 + \sqrt{2}", r"\frac{\sqrt{3}}{2}", "√2 + 1"),
    *("2π", r"2\pi", "π/2", "3 pi", r"\frac{\pi}{4}", r"\frac{1}{x}", r"\frac{x + 1}{3}"),
    *("2^{1/2}", "2^n", r"\log_2 3", "ln(2)", "the square root of 2", r"\pm 2", "r = 1, so A = π"),
    *(r"\boxed{\pi} for r = 1", r"\boxed{3 + 4}", r"\boxed{1, 2}", "The answer is 3 or 4."),
]


def test_no_part_of_a_formula_is_taken_for_the_answer():
    parts = ["1", "2", "3", "4", "0.5"]
    assert [said for said in FORMULAS if numeric(said, parts, {})] == []


@pytest.mark.parametrize(("said", "target"), NUMBERS.items())
def test_the_last_number(said, target):
    assert numeric(said, [target], {}) == 1
    assert numeric(said, ["9007199254740992"], {}) == 0


@seeded
@given(st.integers(-(10**15), 10**15))
def test_grouped_numbers_keep_their_value(number):
    said = f"First 7, and so {number:,}."
    assert [numeric(said, [str(number + off)], {}) for off in (0, 1)] == [1, 0]


def test_tolerance_is_absolute_and_inclusive():
    assert [numeric(s, ["1"], {"tolerance": 0.3}) for s in ("1.3", "1.31", "one")] == [1, 0, 0]


def test_gsm8k_labels(shared_folder):
    lines = (shared_folder / "data/gsm8k/recorded_solutions.jsonl").read_bytes().splitlines()
    labelled = [
        (system, row["ground_truth"].rpartition("A:")[2])
        for row in map(json.loads, lines)
        for system in row.values()
        if isinstance(system, dict)
    ]
    assert len(labelled) == 1600
    assert [(s, t) for s, t in labelled if numeric(s["solution"], [t], {}) != s["is_correct"]] == []


CHOICES = {
    "b": "B",
    "**B.** A reptile, unlike C": "B",
    "b) reptile": "B",
    "A | mammal": "A",
    "A whale is a mammal, so C": "C",
    "A is correct": "A",
    "I think it's D.": "D",
    "The answer is a mammal: B": "B",
    "The answer is A because whales nurse.": "A",
    "Answer: A. Wait, the answer is (c).": "C",
    "The correct answer is option B. Option A is wrong.": "B",
    "The answer is B) dog. A) is a cat.": "B",
    "A) cat\nB) dog\nAnswer: B": "B",
    "It is not A, it is B": "B",
    r"$\boxed{\text{D}}$": "D",
    "答案是Ｂ。": "B",
    '{"answer": "b"}': "B",
    "The answer is B. I would not choose A.": "B",
    "The answer is C. Answer A is wrong.": "C",
    "The answer is B. A common wrong answer is A.": "B",
    "The incorrect option is B.": "B",
    "Answer: B, I'm sure. C is a fish.": "B",
    "答案是B，不选A。": "B",
    r"A is close, but the answer is $\textbf{(B)}$.": "B",
    r"Not sure of A. \[ \boxed{\mathrm{C}} \] D is next.": "C",
    r"\boxed{B) \frac{1}{2}} unlike A": "B",
    r"The answer is C, as \boxed{A = \pi r^2}": "C",
    "<ANSWER>\nd\n</ANSWER> and not B": "D",
    "The answer is D. Answer B ignores friction.": "D",
    "The answer is D. Without friction, the answer would be B.": "D",
    "The answer is A. On reflection I choose C.": "C",
    "The answer is A considering the mass.": "A",
    "The answer is I think B": "B",
    "A no sirve. La respuesta correcta es la C.": "C",
    "B est faux. Réponse : A": "A",
    "B salah. Jawabannya adalah D": "D",
    "B não serve. Resposta: C": "C",
    "B는 틀렸습니다. 정답은 C입니다.": "C",
    "Bは違います。正解はAです。": "A",
    "B गलत है। उत्तर: D": "D",
    "B 太小，故选C。": "C",
    "C\n\nA) is too big\nB) is too small": "C",
    "A) cat\nB) dog\n\n**B) dog**": "B",
    "Option A fails on size. Option B is correct. Option C is slow.": "B",
    "The answer is A rather than B.": "A",
    "The answer is D. The most tempting answer is B.": "D",
    r"Answer: D, since \boxed{x}": "D",
    r"A is out: \boxed{c}": "C",
    "A is out. [ANSWER]C[/ANSWER]": "C",
    "A is out. [[C]]": "C",
    "A. iron\nB. zinc\n\nSo, **B**": "B",
    "A or B is correct.": "",
    "A) cat\nB)": "",
    "A\nB": "",
    r"\boxed{A, B}": "",
    "Do not pick A.": "",
    "It cannot be A or B.": "",
    "答案不是A": "",
    "It is either A or B.": "",
    "The answer is A, or possibly B.": "",
    "The answer is A (or B)": "",
    "The answer is A or B": "",
    "Answer: A, B, C": "",
    "A. cat\nB. dog": "",
    "choose: A | mammal, B | reptile": "",
    "The answer is not A.": "",
    "A whale.": "",
    "Because": "",
}


@pytest.mark.parametrize(("said", "letter"), CHOICES.items())
def test_the_letter_picked(said, letter):
    assert "".join(x for x in "ABCDI" if multiple_choice(said, [x], {})) == letter


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        ('{"n": 1}', None),
        ('Here:\n```json\n{"n": 1.5}\n```\nDone.', None),
        ('Here: ```json {"n": 1}```', None),
        ('{"n": "1"}', "$.n: '1' is not of type 'number'"),
        ('{"n": NaN}', "not JSON"),
        ('{"n": 1} and more', "not JSON"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_json_schema(said, reason):
    schema = {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"type": "number"}}}
    score = schemas.json_schema(said, [], {"schema": schema})
    assert score == (reason is None)
    assert reason is None or score.reason.startswith(reason)


SLOW = "^(a|aa)+$"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("schema", "form"),
    [
        ({"$schema": DRAFT_7, "pattern": SLOW, "items": {"$ref": "#"}}, '["%s"]'),
        (
            {"items": {"additionalProperties": False, "patternProperties": {SLOW: {}}}},
            '[{"%s": 1}]',
        ),
    ],
)
def test_a_regex_in_a_schema_has_the_time_limit(monkeypatch, schema, form):
    for module in ("text", "metrics.json_schema"):
        monkeypatch.setattr(f"pytest_llmeval.checks.{module}.MAX_REGEX_SECONDS", 0.05)
    assert [schemas.json_schema(form % s, [], {"schema": schema}) for s in ("aa", "b")] == [1, 0]
    with pytest.raises(CheckError, match=r"json_schema: the regex .* took over"):
        schemas.json_schema(form % ("a" * 60 + "!"), [], {"schema": schema})


def test_the_drafts_own_keywords_are_no_misspellings():
    drafts = pytest.importorskip("jsonschema_specifications").REGISTRY
    for name in drafts:
        if "draft-03" not in name:
            schemas.validate([], {"schema": drafts.contents(name)})
    old = {"$schema": DRAFT_7.replace("07", "04"), "patternProperties": {"(": {}}}
    with pytest.raises(CheckError, match="bad regex"):
        schemas.validate([], {"schema": old})


def test_json_schema_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    with pytest.raises(MissingPackageError, match="pip install jsonschema"):
        schemas.validate([], {"schema": {"title": "not seen before"}})
