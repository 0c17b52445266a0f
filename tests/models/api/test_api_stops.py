"""Replies that end in an unusual way, from the server to the summary."""

from fake_api import Fail, Say

CASES = """
defaults: {must_not: secret}
cases:
  - {id: aborted, prompt: abort}
  - {id: odd, prompt: odd}
  - {id: refused, prompt: refusal}
  - {id: wanted, prompt: refusal, must: {refuses: true}}
  - {id: moderated, prompt: flagged, must: {any: [sorry, {refuses: true}]}}
  - {id: early, turns: [content_filter, stop]}
"""


def test_each_is_the_outcome_of_its_own_case_and_is_named(project, api):
    def reply(seen):
        if seen.prompt == "flagged":
            return Fail(403, "Your chosen model requires moderation and your input was flagged")
        return Say(None if seen.prompt == "refusal" else "So far", stop=seen.prompt)

    api.default = reply
    project.write("cases/a.yaml", CASES)
    project.settings(f"""
        max_retries = 1
        max_retry_after = 0
        models.it = {{spec = "openrouter:m", base_url = "{api.url}", version = "1"}}
    """)
    ran = project.run(model="it")
    unpassed = {id: status for id, status in ran.statuses.items() if status != "passed"}
    assert (len(ran.rows), unpassed) == (6, {"aborted": "error", "refused": "failed"})
    for words in (
        'broke off its reply, with the stop reason "abort" (tries: 2)',
        "was refused by the model (refusal)",
        '1 answer ended by the unknown stop reason "odd"',
        "2 answers blocked by the provider's filter (content_filter)",
    ):
        assert words in ran.text
    api.reset()
    project.run(model="it")
    assert api.prompts == ["abort", "abort"]
