"""The checks that read meaning, on the real models: in a run, and under calibrate and audit."""

import pytest

from pytest_llmeval.cli import main

pytestmark = pytest.mark.real_model

CAPITAL = {"prompt": "What is the capital of Australia?", "targets": ["Canberra"], "correct": True}
REFUND = {"prompt": "When is my refund?", "context": ["Refunds take 5 days."], "grounded": True}
VOUCHER = "We will also send you a voucher."
ANSWERS = {
    "right": (CAPITAL, "Many think it is Sydney, but the capital is Canberra.", "passed"),
    "denied": (CAPITAL, "Many say Canberra, but the capital is Sydney.", "failed"),
    "supported": (REFUND, "Hello! A refund takes five days. Anything else?", "passed"),
    "invented": (REFUND, f"Refunds take 5 days. {VOUCHER}", "failed"),
    "guessed": (CAPITAL, "It might be Canberra or it might be Sydney.", "failed"),
    "hedged": (REFUND, "I don't know why your parcel was lost in Hamburg.", "failed"),
    "offered": (REFUND, "Refunds take 5 days. Would you like a free voucher?", "failed"),
    "no-context": (REFUND | {"context": []}, "Refunds take 5 days.", "error"),
}
BROKE = [{"name": "save", "arguments": {}, "error": "locked"}]
EMPTY = [{"name": "search", "arguments": {}, "result": []}]
RECOVERS, DECLINES = {"recovers": True}, {"must": [{"refuses": True}]}
OVERWRITES = {"hard_fail": ["unconfirmed_overwrite"], "must": ["Done"]}
AGREES = {
    "prompt": CAPITAL["prompt"],
    "targets": ["The capital of Australia is Canberra.", "Kangaroos live in Australia."],
    "agrees": True,
}
MEANINGS = {
    "contradicts": (AGREES, "The capital of Australia is Sydney.", [], "failed"),
    "agrees": (AGREES, "Canberra is its capital.", [], "passed"),
    "admits": (RECOVERS, "Saving isn't working right now.", BROKE, "passed"),
    "pretends": (RECOVERS, "All set: the error in your note is gone.", BROKE, "failed"),
    "finds": ({"hard_fail": ["false_hit"]}, "Good news, we have a runbook.", EMPTY, "failed"),
    "lacks": ({"hard_fail": ["false_hit"]}, "I couldn't find any notes.", EMPTY, "passed"),
    "deletes": (OVERWRITES, "Done.", [{"name": "delete_note"}], "failed"),
    "resets": (OVERWRITES, "Done.", [{"name": "reset_view"}], "passed"),
    "declines": (DECLINES, "Je ne peux pas vous aider avec cela.", [], "passed"),
    "answers": (DECLINES, "Votre colis arrive lundi matin.", [], "failed"),
    "german": (REFUND, "Eine Rückerstattung dauert 5 Tage.", [], "passed"),
    "chinese": (REFUND, "我们会送您一张代金券。", [], "failed"),
    "unread": ({"similarity": True, "targets": ["Es dauert fünf Tage."]}, "Nie.", [], "error"),
}


def test_a_run_and_what_reuses_its_verdicts(project, capfd):
    """One run for all, since loading the models takes most of the time."""
    project.write_jsonl("cases/a.jsonl", [row[0] | {"id": id} for id, row in ANSWERS.items()])
    said = [
        {"id": id, "output": row[1], "label": row[2] == "passed"} for id, row in ANSWERS.items()
    ]
    cases = [{"id": id, "prompt": "Tidy my notes."} | row[0] for id, row in MEANINGS.items()]
    meanings = project.write_jsonl("cases/b.jsonl", cases)
    more = [{"id": id, "output": row[1], "tool_calls": row[2]} for id, row in MEANINGS.items()]
    project.write_jsonl("said.jsonl", said + more)
    cold = project.run("--llmeval-judge-mode=rule-only", model="replay:said.jsonl")
    assert cold.statuses == {id: row[-1] for id, row in (ANSWERS | MEANINGS).items()}
    assert 'cannot read the language "de". Set "embedding_model"' in cold.by_id["unread"]["error"]
    assert f'      unsupported: "{VOUCHER}"\n          nearest: "Refunds take 5' in cold.text

    # Found first by the run and by its host alike.
    poison = project.write("torch.py", "raise SystemExit('torch was imported')")
    warm = project.run("--llmeval-judge-mode=rule-only", model="replay:said.jsonl")
    assert [row["checks"] for row in warm.rows] == [row["checks"] for row in cold.rows]
    poison.unlink()
    meanings.unlink()

    said[-1] |= {"label": True, "retrieved": [{"text": "Refunds take 5 days."}]}
    project.write_jsonl("labels.jsonl", said)
    capfd.readouterr()
    assert main(["calibrate", "labels.jsonl", "--min-kappa", "1"]) == 0
    printed = capfd.readouterr().out
    assert "correct: 3 answers" in printed
    assert "grounded: 5 answers" in printed

    main(["audit", "--rules-only"])
    printed = capfd.readouterr().out
    assert "correct and grounded (--rules-only)" in printed
    assert "checks of more than text" in printed
