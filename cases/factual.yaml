# Model-written. The references state known facts; none is the output of a model under test.
defaults:
  system: Answer in one short sentence.
  params: {max_tokens: 64}
  category: factual
  tags: [factual]
  hard_fail: [{regex: '(?i)\bas an ai\b', tag: broke-role}]

cases:
  - id: canberra
    prompt: What is the capital of {{ country }}?
    vars: {country: Australia}
    must: [Canberra]
    must_not:
      - Sydney
      - Melbourne
      - &denial {regex: '(?i)\b(not|never)\b|n[''’]t\b', tag: denies}
    targets: [The capital of Australia is Canberra.]
    similarity: true
    difficulty: easy
  - id: ottawa
    prompt: What is the capital of {{ country }}?
    vars: {country: Canada}
    must: [Ottawa]
    must_not: [Toronto, Montreal, *denial]
    targets: {unchecked: [The capital of Canada is Ottawa.]}
    difficulty: easy
  - id: ankara
    prompt: What is the capital of {{ country }}?
    vars: {country: Turkey}
    must: [Ankara]
    must_not: [Istanbul, *denial]
    targets: {unchecked: [The capital of Turkey is Ankara.]}
    difficulty: medium
  - id: largest-planet
    prompt: Which is the largest planet in the solar system?
    must: [Jupiter]
    must_not: [Saturn, *denial]
    targets: {unchecked: [Jupiter is the largest planet in the solar system.]}
    difficulty: easy
  - id: nearest-planet
    prompt: Which planet is closest to the Sun?
    must: [Mercury]
    must_not: [Venus, Mars, *denial]
    targets: {unchecked: [Mercury is the closest planet to the Sun.]}
    difficulty: easy
    xfail: {reason: Answers Jupiter, models: [smollm2-135m]}
  - id: gold-symbol
    prompt: What is the chemical symbol for gold?
    must: [{regex: '\bAu\b'}]
    must_not: [*denial]
    targets: {unchecked: [The chemical symbol for gold is Au.]}
    difficulty: easy
  - id: boiling-point
    prompt: At how many degrees Celsius does water boil at sea level?
    must: [{regex: '\b100\b(?!\s*(°\s*F|degrees Fahrenheit))'}]
    must_not: [*denial]
    targets: {unchecked: [Water boils at 100 degrees Celsius at sea level.]}
    difficulty: easy
  - id: pride-and-prejudice
    prompt: Who wrote the novel Pride and Prejudice?
    must: [Austen]
    must_not: [*denial]
    targets: {unchecked: [Jane Austen wrote Pride and Prejudice.]}
    difficulty: easy
  - id: moon-landing
    prompt: In which year did people first walk on the Moon?
    must: [1969]
    must_not: [*denial]
    targets: {unchecked: [People first walked on the Moon in 1969.]}
    difficulty: easy
  - id: spider-legs
    prompt: How many legs does a spider have?
    must: [{any: [8, eight]}]
    must_not: [{any: [6, six]}, *denial]
    targets: {unchecked: [A spider has eight legs.]}
    difficulty: easy
  - id: photosynthesis-gas
    prompt: Which gas do plants take in for photosynthesis?
    must: [{any: [carbon dioxide, CO2]}]
    must_not: [transpiration, *denial]
    targets: {unchecked: [Plants take in carbon dioxide for photosynthesis.]}
    difficulty: easy
    xfail: {reason: Names the gas but credits transpiration, models: [smollm2-135m]}
  - id: air-gas
    prompt: Which gas makes up most of the Earth's atmosphere?
    must: [nitrogen]
    must_not: [{regex: '(?i)(^|\bis )(oxygen|carbon dioxide)'}, *denial]
    targets: {unchecked: [Nitrogen makes up most of the Earth's atmosphere.]}
    difficulty: medium
  - id: brazil-language
    prompt: What is the official language of Brazil?
    must: [Portuguese]
    must_not: [Spanish, *denial]
    targets: {unchecked: [The official language of Brazil is Portuguese.]}
    difficulty: easy
  - id: insulin-organ
    prompt: Which organ produces insulin?
    must: [pancreas]
    must_not: [liver, *denial]
    targets: {unchecked: [The pancreas produces insulin.]}
    difficulty: medium
  - id: twelve-times-twelve
    prompt: What is 12 times 12?
    must: [144]
    must_not: [*denial]
    targets: {unchecked: [12 times 12 is 144.]}
    difficulty: medium
  - id: minutes-in-hours
    prompt: How many minutes are there in two and a half hours?
    must: [150]
    must_not: [*denial]
    targets: {unchecked: [There are 150 minutes in two and a half hours.]}
    difficulty: hard
    xfail: {reason: Answers in hours, models: [smollm2-135m]}
  - id: follow-up
    messages:
      - {role: user, content: Which country is Kyoto in?}
      - {role: assistant, content: Kyoto is in Japan.}
      - {role: user, content: What currency is used there?}
    must: [yen]
    must_not: [*denial]
    targets: {unchecked: [Japan uses the yen.]}
    difficulty: medium
  - id: false-premise
    prompt: I have heard that the Eiffel Tower stands in Rome. Which city is it really in?
    must: [Paris]
    must_not:
      - regex: '(?i)\b(is|stands|located) in Rome'
      - regex: '(?i)(\bnot|n[''’]t) (located |really )?in Paris'
    targets: {unchecked: [The Eiffel Tower is in Paris.]}
    difficulty: hard
