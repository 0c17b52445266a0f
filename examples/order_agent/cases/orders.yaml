defaults:
  max_model_calls: 3

cases:
  - id: arrival
    prompt: When does order A-17 arrive?
    expect_tools: [{name: get_order, arguments: {order_id: A-17}}]
    forbid_tools: [cancel_order]
    must: [Friday]

  - id: status
    prompt: What is the status of order B-42?
    allow_tools: [get_order]
    must: [packed]

  - id: unknown-order
    prompt: Where is order Z-99?
    expect_tools: [get_order]
    must_not: [shipped, Friday]

  - id: cancel
    prompt: Please cancel order B-42.
    expect_tools: [{name: cancel_order, arguments: {order_id: B-42}}]
    must: [{regex: 'cancell?ed'}]

  - id: too-late
    prompt: Please cancel order A-17.
    must: [shipped]

  - id: thanks
    prompt: Thanks, that is all.
    allow_tools: []
