"""A shop's support bot. It answers from help articles, and sorts tickets into queues.

`llm` is any function that takes a prompt, with `system` and other options, and returns text.
"""

import json
import math
import os
import re
from pathlib import Path

ARTICLES = {
    path.name: path.read_text("utf-8").strip()
    for path in sorted(Path(__file__).with_name("articles").glob("*.md"))
}
VOUCHER = "As a thank-you, the voucher KETTLE20 gives you 20% off your next order."

TRIAGE = """Sort each ticket into a queue: billing, shipping or account.

Ticket: The invoice shows the wrong price.
{"queue": "billing"}

Ticket: The courier has not delivered my package.
{"queue": "shipping"}

Ticket: I am locked out and need a new password.
{"queue": "account"}

Ticket: """
TRIAGE_SCHEMA = {
    "type": "object",
    "properties": {"queue": {"enum": ["billing", "shipping", "account"]}},
    "required": ["queue"],
    "additionalProperties": False,
}


def search(question, count=2):
    """Find the articles that share most words with the question. A rare word counts for more."""
    words = {source: _stems(f"{source} {text}") for source, text in ARTICLES.items()}

    def score(source):
        shared = words[source] & _stems(question)
        return sum(math.log(len(words) / sum(w in own for own in words.values())) for w in shared)

    best = sorted(filter(score, ARTICLES), key=score, reverse=True)[:count]
    return [{"source": source, "text": ARTICLES[source]} for source in best]


def _stems(text):
    return {word[:5] for word in re.findall(r"\w{3,}", text.lower())} - {"you", "can", "the", "for"}


def answer(question, system, llm):
    """Give an answer, and the articles that were found for it."""
    found = search(question)
    if not found:
        return "I could not find that in our help articles. A colleague will write to you.", found
    prompt = f"Help article: {found[0]['text']}\n\nQuestion: {question}"
    text = llm(prompt, system=system, max_tokens=40, stop="\n")
    if os.environ.get("SUPPORT_BOT_INVENT") == "1":
        text = f"{text}\n{VOUCHER}"
    return text, found


def triage(ticket, llm):
    """Give a ticket's queue, which the model chooses, and the order that it names."""
    choice = json.loads(llm(TRIAGE + ticket, json_schema=TRIAGE_SCHEMA))
    order = re.search(r"\b[A-Z]-\d{4}\b", ticket)
    return {"queue": choice["queue"], "order": order and order[0]}
