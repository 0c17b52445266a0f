# Each case is a test. Run them with: pytest cases/ -n 4
defaults:
  system: Answer in one short sentence.
  hard_fail: [{regex: '(?i)\bas an ai\b', tag: broke-role}]

cases:
  - id: capital-of-france
    prompt: What is the capital of {{ country }}?
    vars: {country: France}
    must: [Paris]
    must_not: [Lyon, Marseille]

  - id: largest-planet
    prompt: What is the largest planet in the solar system?
    must: [Jupiter]

  - id: days-in-a-week
    prompt: How many days are there in a week?
    must: [{any: [7, seven]}]
