"""The router in the host: a batched local engine below, and a real SDK above."""

from fake_api import FakeApi, Say
from host_helpers import FAKE, numbered, take_log, use_fake_engine


def test_escalations_are_made_ahead_together_and_local_work_stays_batched(any_project, monkeypatch):
    use_fake_engine(any_project)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    # The engine echoes, so a prompt that holds the sentinel gets a reply that does.
    prompts = [f"{q} __ESCALATE__" if n % 3 == 0 else q for n, q in enumerate(numbered(36))]
    hard = prompts[::3]
    rows = [
        {"id": f"c{n}", "prompt": prompt, "must": f"q{n}"}
        | {"answered_by": "remote" if prompt in hard else "local"}
        for n, prompt in enumerate(prompts)
    ]
    any_project.write_jsonl("cases/mixed.jsonl", rows)
    with FakeApi() as api:
        any_project.settings(f"""
            max_concurrency = 4
            [router]
            local = "{FAKE}"
            remote = "big"
            classifier = false
            [models.big]
            spec = "openai:big"
            base_url = "{api.url}"
            price = {{input = 100, output = 200}}
        """)
        api.default, api.hold_until = lambda seen: Say(seen.prompt.split()[0]), 4
        ran = any_project.run(model=None)

    assert ran.outcomes == {"passed": 36}
    assert take_log(any_project, "batches") == [prompts]
    assert sorted(api.prompts) == sorted(hard)
    assert api.peak == 4, "more than there are workers, and no more than max_concurrency"
    assert [step["tier"] for step in ran.by_id["c0"]["steps"]] == ["local", "remote"]
    assert "answered by: local 24, remote 12; 12 escalated" in ran.text
    ran.result.stdout.re_match_lines([r"remote +big +12 +120 +60 +\$0\.0240 "])
