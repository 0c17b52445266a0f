# Each case is a test of your function. Run them with: pytest cases/
# Replace these with questions that your users ask, and say what a good answer holds.
# Its calls to models are seen, so a case can check its tools and its cost too:
#
#   - id: arrival
#     prompt: When does order A-17 arrive?
#     must: [Friday]
#     expect_tools: [{name: get_order, arguments: {order_id: A-17}}]
#     forbid_tools: [cancel_order]
#     max_model_calls: 3
cases:
  - id: answers-a-greeting
    prompt: Hello!
    must_not: [Traceback, as an AI]
