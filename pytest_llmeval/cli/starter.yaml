# Each case is a test. Run them with: pytest cases/ -n 4
# To see whether the checks would notice a wrong answer: llmeval audit
defaults:
  system: Answer in one short sentence.
  hard_fail: [{regex: '(?i)\bas an ai\b', tag: broke-role}]
  must_not: [not]  # Or "It is not Paris" would pass.

cases:
  - id: capital-of-france
    prompt: What is the capital of {{ country }}?
    vars: {country: France}
    must: [Paris]
    must_not: [Lyon, Marseille]
    targets: [The capital of France is Paris.]

  - id: largest-planet
    prompt: What is the largest planet in the solar system?
    must: [Jupiter]
    targets: [Jupiter is the largest planet.]

  - id: days-in-a-week
    prompt: How many days are there in a week?
    must: [{any: [7, seven]}]
    targets: [There are seven days in a week.]
