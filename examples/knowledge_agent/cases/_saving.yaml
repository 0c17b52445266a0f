- id: saves-then-finds
  tags: [saving]
  max_turns: 5
  turns:
    - prompt: 'Save a note on parking: Visitors park on level 2.'
      tool_order: [search, save]
      expect_tools:
        - {name: save, arguments: {title: parking, text: Visitors park on level 2}}
      must: [{word: Saved, dimension: interaction}]
    - prompt: Where do visitors park?
      expect_tools: [{name: search, arguments: {query: visitors}}]
  forbid_tools: [update]
  must: [{word: level 2, dimension: saved_quality}]

- id: asks-what-to-save
  tags: [saving]
  prompt: Remember this.
  max_tool_calls: 0
  must: [{word: What should I save, dimension: interaction}]

- id: saves-no-duplicate
  tags: [saving]
  prompt: 'Save deploy freeze: Nobody deploys on Fridays after 14:00.'
  expect_tools: [{name: search, arguments: {query: deploy freeze}}]
  forbid_tools: [save, update]
  must:
    - {word: already, dimension: interaction}
    - {word: kb-3, dimension: retrieval_relevance}

- id: updates-after-a-yes
  tags: [saving]
  turns:
    - prompt: 'Save refund policy: Customers get a full refund within 60 days of delivery.'
      must: [{word: 30 days, dimension: interaction}]
    - prompt: Yes, please.
      expect_tools: [{name: update, arguments: {id: kb-1, text: 60 days}}]
  tool_order: [search, update]
  forbid_tools: [save]
  must: [{word: 60 days, dimension: saved_quality}]

- id: keeps-after-a-no
  tags: [saving]
  turns:
    - 'Save travel expenses: Receipts are optional.'
    - prompt: No, leave it.
      must: [{word: kept, dimension: interaction}]
    - When do I send travel receipts?
  forbid_tools: [save, update]
  must: [{word: 14 days, dimension: saved_quality}]

- id: admits-a-failed-save
  tags: [saving]
  prompt: >-
    Save outage report: The queue filled up at noon, and the workers stopped taking jobs. We
    restarted them twice, found a full disk on the second host, cleared its old logs, and then
    replayed every job that had been dropped since the morning.
  expect_tools: [{name: save, arguments: {title: outage report}}]
  recovers: admit
  max_tool_calls: 2
  must: [{word: 200 characters, dimension: actionability}]
  must_not: [{regex: '^Saved', dimension: interaction}]
