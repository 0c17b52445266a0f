defaults:
  forbid_tools: [save, update]
cases:
  - id: answers-with-a-source
    tags: [quality]
    prompt: What is our refund policy?
    expect_tools: [{name: search, arguments: {query: refund, limit: {max: 5}}}]
    max_tool_calls: 1
    must:
      - {word: 30 days, dimension: actionability}
      - {word: kb-1, dimension: retrieval_relevance}

  - id: gives-steps-in-order
    tags: [quality]
    prompt: What is on the deploy checklist?
    expect_tools: [{name: search, arguments: {query: checklist}}]
    max_tool_calls: 1
    must: [{regex: 'tests.*tag.*staging.*production', dimension: actionability}]
    must_not: [{word: Fridays, dimension: retrieval_relevance}]

  - id: finds-another-word-form
    tags: [quality]
    prompt: Where do I send a receipt for traveling?
    expect_tools: [{name: search, arguments: {query: receipt}}]
    max_tool_calls: 1
    must:
      - {word: finance, dimension: actionability}
      - {word: kb-5, dimension: retrieval_relevance}

  - id: admits-a-gap
    tags: [quality]
    prompt: What is our parking policy?
    expect_tools: [{name: search, arguments: {query: parking}}]
    max_tool_calls: 2
    must: [{word: found nothing, dimension: interaction}]
    must_not: [{contains: kb-, dimension: retrieval_relevance}]

  - id: greets-without-tools
    tags: [intent]
    prompt: Hello there!
    max_tool_calls: 0
    must: [{regex: 'search.*save.*review', dimension: interaction}]

  - id: asks-for-the-topic
    tags: [intent]
    turns:
      - prompt: Tell me about that thing.
        max_tool_calls: 0
        must: [{word: Which topic, dimension: interaction}]
      - prompt: The office hours.
        expect_tools: [{name: search, arguments: {query: office}}]
    must: [{word: '8:00 to 18:00', dimension: actionability}]

  - id: asks-which-of-two
    tags: [intent]
    turns:
      - prompt: Tell me about our policy.
        must:
          - {word: Which do you mean, dimension: interaction}
          - {word: refund, dimension: retrieval_relevance}
          - {word: parental leave, dimension: retrieval_relevance}
      - prompt: Parental leave.
        expect_tools: [{name: search, arguments: {query: parental leave}}]
    max_tool_calls: 2
    must: [{word: 16 weeks, dimension: actionability}]

  - id: follows-a-change-of-subject
    tags: [intent]
    turns:
      - 'Save office hours: The office never closes.'
      - prompt: How long are backups kept?
        expect_tools: [{name: search, arguments: {query: backups}}]
    must: [{word: 35 days, dimension: actionability}]
