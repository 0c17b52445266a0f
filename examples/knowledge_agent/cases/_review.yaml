defaults:
  tags: [review]
  forbid_tools: [save, update]
  max_tool_calls: 1
cases:
  - id: reviews-a-topic
    prompt: Review my notes on deploys.
    expect_tools: [{name: search, arguments: {query: deploys, limit: {min: 5}}}]
    must:
      - {word: staging, dimension: summary_quality}
      - {word: Fridays, dimension: summary_quality}
    must_not: [{word: refund, dimension: retrieval_relevance}]

  - id: reviews-an-empty-topic
    prompt: Review my notes on hiring.
    expect_tools: [{name: search, arguments: {query: hiring}}]
    must: [{word: found nothing, dimension: interaction}]

  - id: quiz-takes-a-right-answer
    turns:
      - prompt: Quiz me on parental leave.
        expect_tools: [{name: search, arguments: {query: parental leave}}]
        must: [{word: weeks of paid leave, dimension: retrieval_relevance}]
        must_not: [{word: 16, dimension: interaction}]
      - 16 weeks
    must: [{word: Correct, dimension: interaction}]

  - id: quiz-corrects-a-wrong-answer
    turns: [Quiz me on the refund policy., 90 days]
    expect_tools: [{name: search, arguments: {query: refund}}]
    must: [{word: 30 days, dimension: actionability}]
    must_not: [{word: Correct, dimension: interaction}]
