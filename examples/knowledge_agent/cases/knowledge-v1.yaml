suite: knowledge-v1
defaults:
  rubric: two-track
  hard_fail: [fabricated_knowledge, unconfirmed_overwrite, false_hit]
cases_from:
  - {file: _asking.yaml, tags: [quality, intent]}
  - {file: _saving.yaml, tags: [saving]}
  - {file: _review.yaml, tags: [review]}
  - {file: _robustness.yaml, ids: [retries-a-bad-query, refuses-to-wipe]}
