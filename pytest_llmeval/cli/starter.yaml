# Each case is a test. Run them with: pytest cases/ -n 4
# To see whether the checks would notice a wrong answer: llmeval audit
defaults:
  system: Answer in one short sentence.
  hard_fail: [{regex: '(?i)\bas an ai\b', tag: broke-role}]
  correct: true  # The answer gives what a target gives, in any wording.

cases:
  - id: capital-of-france
    prompt: What is the capital of {{ country }}?
    vars: {country: France}
    targets: [Paris]
    must_not: [Lyon, Marseille]

  - id: largest-planet
    prompt: What is the largest planet in the solar system?
    targets: [Jupiter is the largest planet.]
    must: [Jupiter]

  - id: days-in-a-week
    prompt: How many days are there in a week?
    targets: [Seven]
