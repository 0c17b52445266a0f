"""`correct` and `grounded` on the real model: in a run, and under calibrate and audit."""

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
    "chinese": (REFUND, "我们会送您一张代金券。", "failed"),
    "no-context": (REFUND | {"context": []}, "Refunds take 5 days.", "error"),
}


def test_a_run_and_what_reuses_its_verdicts(project, capfd):
    project.write_jsonl("cases/a.jsonl", [row[0] | {"id": id} for id, row in ANSWERS.items()])
    said = [
        {"id": id, "output": row[1], "label": row[2] == "passed"} for id, row in ANSWERS.items()
    ]
    project.write_jsonl("said.jsonl", said)
    cold = project.run(model="replay:said.jsonl")
    assert cold.statuses == {id: row[2] for id, row in ANSWERS.items()}
    assert f'      unsupported: "{VOUCHER}"\n          nearest: "Refunds take 5' in cold.text
    assert "cannot read Han script" in cold.text

    # Found first by the run and by its host alike.
    poison = project.write("torch.py", "raise SystemExit('torch was imported')")
    warm = project.run(model="replay:said.jsonl")
    assert [row["checks"] for row in warm.rows] == [row["checks"] for row in cold.rows]
    poison.unlink()

    said[-1] |= {"label": True, "retrieved": [{"text": "Refunds take 5 days."}]}
    project.write_jsonl("labels.jsonl", [row for row in said if row["id"] != "chinese"])
    capfd.readouterr()
    assert main(["calibrate", "labels.jsonl", "--min-kappa", "1"]) == 0
    printed = capfd.readouterr().out
    assert "correct: 2 answers" in printed
    assert "grounded: 3 answers" in printed

    main(["audit", "--rules-only"])
    printed = capfd.readouterr().out
    assert "correct and grounded (--rules-only)" in printed
    assert "checks of more than text" in printed
