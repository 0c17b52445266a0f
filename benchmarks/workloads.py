"""The prompts that local models are timed on, generated from model-written lists."""

import random
from dataclasses import dataclass, field

SYSTEM = "You are a helpful assistant. Answer the question in one short sentence."

_TOPICS = {
    "What is the capital of {}?": (
        "France, Japan, Kenya, Peru, Norway, Egypt, Canada, Vietnam, Spain, Chile, India, Poland,"
        " Ghana, Cuba, Greece, Nepal, Ireland, Morocco, Thailand, Hungary, Mexico, Portugal,"
        " Sweden, Austria, Iran"
    ),
    "What is the chemical symbol for {}?": (
        "gold, iron, oxygen, sodium, carbon, helium, silver, copper, zinc, neon, lead, tin, sulfur,"
        " calcium, nickel, argon, boron, cobalt, iodine, lithium, mercury, nitrogen, platinum,"
        " silicon, uranium"
    ),
    "What do {} eat?": (
        "pandas, owls, sharks, rabbits, koalas, wolves, bees, frogs, horses, penguins, bats, goats,"
        " eagles, otters, snails, camels, foxes, whales, spiders, ducks, lions, ants, seals, deer,"
        " crabs"
    ),
    "Who wrote {}?": (
        "Hamlet, Emma, Dracula, Ulysses, Frankenstein, Moby-Dick, Jane Eyre, Don Quixote, Walden,"
        " Oliver Twist, War and Peace, The Hobbit, Animal Farm, Faust, The Odyssey, Middlemarch,"
        " Candide, Beloved, Dune, Little Women, The Trial, Ivanhoe, Peter Pan, Heidi, Macbeth"
    ),
    "What is a {} used for?": (
        "hammer, compass, ladder, kettle, telescope, shovel, thermometer, stapler, wrench, broom,"
        " microscope, sieve, chisel, funnel, magnet, pulley, ruler, saw, whisk, barometer, crane,"
        " drill, fuse, loom, rake"
    ),
    'What is the opposite of "{}"?': (
        "hot, early, heavy, wide, loud, empty, brave, cheap, deep, dry, fast, guilty, hard, kind,"
        " light, near, old, polite, rich, rough, sharp, strong, sweet, tall, thick"
    ),
    "In which country is {}?": (
        "Kyoto, Munich, Lyon, Mumbai, Toronto, Sydney, Seville, Milan, Porto, Krakow, Cusco, Busan,"
        " Shanghai, Chicago, Mombasa, Geneva, Antwerp, Bergen, Izmir, Luxor, Durban, Auckland,"
        " Salzburg, Cork, Rotterdam"
    ),
    "What does a {} do?": (
        "pilot, nurse, plumber, baker, judge, farmer, dentist, tailor, chemist, librarian, miner,"
        " carpenter, surgeon, translator, butcher, florist, geologist, mechanic, potter, referee,"
        " sailor, teacher, vet, welder, cashier"
    ),
}

# Topics take turns, so that the first few questions are as varied as all of them.
_BY_TOPIC = [[form.format(item) for item in items.split(", ")] for form, items in _TOPICS.items()]
QUESTIONS = [question for turn in zip(*_BY_TOPIC, strict=True) for question in turn]

_WHO = ("The council", "A local farmer", "The new librarian", "Our night shift", "The ferry crew")
_DID = ("repaired", "counted", "sold", "inspected", "moved", "painted", "ordered", "lost")
_WHAT = ("the old pumps", "forty crates of pears", "the school's chairs", "two rowing boats")
_WHY = ("before the storm", "to save money", "after a long dispute", "with help from the mill")


@dataclass(frozen=True)
class Workload:
    prompts: dict[str, str]
    """By id."""
    system: str = SYSTEM
    max_tokens: int = 48
    n_ctx: int = 512
    """Room for the longest prompt and its reply."""
    own: dict[str, dict[str, object]] = field(default_factory=dict)
    """By id, a `system` and `max_tokens` in place of the shared ones."""


def questions(count: int = len(QUESTIONS), max_tokens: int = 48) -> Workload:
    return Workload(_numbered(QUESTIONS[:count]), max_tokens=max_tokens)


def summaries(count: int = 100) -> Workload:
    texts = [_report(seed, 300) for seed in range(count)]
    return Workload(_numbered(texts), "Summarize the text in one sentence.")


def extractions(count: int = 100) -> Workload:
    """The answer is a part of the text."""
    texts = [f"{_report(n, 100)}\n\nCopy the first two sentences." for n in range(count)]
    return Workload(_numbered(texts), "Reply with the words that are asked for, and no others.")


def mixed(count: int = 60) -> Workload:
    """Every tenth prompt is a text of 300 to 900 words."""
    texts = [
        f"Summarize: {_report(n, 300 + 300 * (n % 3))}" if n % 10 == 5 else QUESTIONS[n]
        for n in range(count)
    ]
    return Workload(_numbered(texts), n_ctx=1280)


def documents(count: int = 200, shared: int = 10) -> Workload:
    """Questions about a few documents of 800 words, in shuffled order."""
    texts = [f"{_report(n % shared, 800)}\n\n{QUESTIONS[n]}" for n in range(count)]
    random.Random(0).shuffle(texts)
    return Workload(_numbered(texts), max_tokens=16, n_ctx=1280)


def _report(seed: int, words: int) -> str:
    pick, text = random.Random(seed).choice, []
    while len(text) < words:
        text += f"{pick(_WHO)} {pick(_DID)} {pick(_WHAT)} {pick(_WHY)}.".split()
    return " ".join(text)


def _numbered(texts: list[str]) -> dict[str, str]:
    return {f"q{number:03}": text for number, text in enumerate(texts)}
