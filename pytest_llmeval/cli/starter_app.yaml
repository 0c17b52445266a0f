# Each case is a test of your function. Run them with: pytest cases/
# Replace these with questions that your users ask, and say what a good answer holds:
#
#   - id: opening-hours
#     prompt: When do you open?
#     must: [9 am]
#     must_not: [closed]
cases:
  - id: answers-a-greeting
    prompt: Hello!
    must_not: [Traceback, as an AI]
