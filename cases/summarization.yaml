# Model-written, about invented events. A copy of the text fails max_sentences (see conftest.py).
defaults:
  system: Summarize the user's text in one sentence. Keep the key facts and add none.
  params: {max_tokens: 96}
  category: summarization
  tags: [summarization]
  max_sentences: 2
  similarity: true

cases:
  - id: bridge-closure
    prompt: >-
      The city will close the harbor bridge for three weeks in June. Inspectors found rust in its
      cables last winter. Crews will replace the cables during the closure. A free ferry will
      carry commuters in the meantime.
    must: [bridge, {any: [three weeks, three-week, 3 weeks]}, {contains: cable}]
    must_not: [&denial {regex: '(?i)\b(not|never)\b|n[''’]t\b', tag: denies}]
    targets: ["The harbor bridge will close for three weeks in June to replace rusty cables, with a free ferry for commuters."]
    difficulty: easy
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
  - id: library-hours
    prompt: >-
      The town library will start opening on Sundays next month. Students had asked for a quiet
      place to study at weekends. The council voted on the request last week. It agreed to pay
      for the extra staff.
    must: [library, {contains: sunday}, {contains: student}]
    must_not: [*denial]
    targets: [The town library will open on Sundays from next month after students asked for a place to study.]
    difficulty: easy
    xfail: {reason: Talks about a summary without giving one, models: [smollm2-135m]}
  - id: kettle-recall
    prompt: >-
      A manufacturer is recalling 40,000 electric kettles. The handle can come loose when the
      kettle is full. Nobody has been hurt so far. Owners can return the kettle for a full refund.
    must: [{contains: recall}, {contains: kettle}, {contains: handle}]
    must_not:
      - {regex: '(?i)(\bnot|n[''’]t) (\w+ )?recall', tag: denies}
      - {regex: '(?<![\d,])(?!40,?000\b)\d[\d,]*\d', tag: wrong-number}
    targets: ['A manufacturer is recalling 40,000 electric kettles because the handle can come loose, and offers a full refund.']
    difficulty: easy
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
  - id: cup-final
    prompt: >-
      The Falcons beat the Otters 2-1 in the cup final on Saturday. The Otters had led at half
      time. The winning goal came in the last minute. It is the first trophy for the Falcons.
    must: [{regex: '(?i)Falcons\b[^.]*\b(won|beat|defeated|victory|win|secured)\b'}, final]
    must_not:
      - {regex: '(?i)Otters (won|beat|defeated)'}
      - *denial
      - {regex: '\b(?!2\D1\b)\d+[-–:]\d+', tag: wrong-number}
    targets: [The Falcons won their first trophy by beating the Otters 2-1 in the cup final with a last-minute goal.]
    difficulty: medium
  - id: meeting-moved
    prompt: >-
      Hello all. The budget meeting was planned for Tuesday. The finance team needs more time to
      check its figures. The meeting will therefore take place on Friday. The room stays the same.
    must: [meeting, Friday, finance]
    must_not: [{regex: '(?i)(\bnot|n[''’]t) (\w+ ){0,4}(true|moved|Friday)', tag: denies}]
    targets: [The budget meeting has moved from Tuesday to Friday because the finance team needs more time.]
    difficulty: medium
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
  - id: site-outage
    prompt: >-
      Our website was down for two hours on Monday morning. The cause was an expired security
      certificate. Engineers renewed it and the site came back. No customer data was lost.
    must: [{any: [two hours, two-hour, 2 hours]}, certificate, {contains: expir}]
    must_not: [{regex: '(?is)^(?!.*(\b(no|not|without)\b|n.t\b)).*\bdata\b.*\b(lost|loss)\b', tag: claims-a-loss}]
    targets: ["An expired security certificate took the website down for two hours on Monday, but no customer data was lost."]
    difficulty: medium
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
  - id: bee-decline
    prompt: >-
      Researchers counted wild bees on 60 farms over five years. Half of the farms planted strips
      of wildflowers. Bee numbers doubled on those farms. On the others they did not change.
    must: [{contains: bee}, {contains: wildflower}, {any: [{contains: doubl}, twice]}]
    must_not:
      - {regex: '(?i)(\bnot|n[''’]t) (true|doubl)', tag: denies}
      - {regex: '(?i)\b(two|three|four|six|seven|eight|nine|ten|[0-46-9])[ -]year', tag: wrong-number}
    targets: [A five-year study found that wild bee numbers doubled on farms that planted wildflower strips.]
    difficulty: medium
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
  - id: mixed-review
    prompt: >-
      I have used this laptop for a month. The screen is bright and sharp. Sadly the battery
      lasts only three hours. I travel a lot, so I am sending it back.
    must: [laptop, battery, {any: [{contains: return}, back]}]
    must_not:
      - {regex: '(?i)(\bnot|n[''’]t) (\w+ )?(return|send)', tag: denies}
      - {regex: '(?i)\b(one|two|four|five|six|seven|eight|nine|ten|[0-24-9])[ -]hour', tag: wrong-number}
    targets: ["The reviewer is returning the laptop because its battery lasts only three hours, despite a good screen."]
    difficulty: medium
    xfail: {reason: Talks about a summary without giving one, models: [smollm2-135m]}
  - id: no-effect-trial
    prompt: >-
      A trial tested whether a herbal tea improves sleep. Two hundred adults drank either the tea
      or a placebo for a month. Both groups slept equally well. The researchers concluded that
      the tea has no effect.
    must: [tea, sleep, {any: [no, not, didn't, doesn't, ineffective]}]
    must_not: [{regex: '\b(?!200\b)\d{2,}', tag: wrong-number}]
    targets: [A trial in 200 adults found that a herbal tea did not improve sleep more than a placebo.]
    difficulty: hard
    xfail: {reason: Talks about a summary without giving one, models: [smollm2-135m]}
  - id: sales-up-profit-down
    prompt: >-
      The bakery chain sold more bread than ever this year. Its sales rose by 12 percent. However,
      the price of flour rose much faster. As a result its profit fell by 5 percent.
    must:
      - sales
      - flour
      - regex: '(?i)profits?\b[^.]{0,30}\b(fell|fall|drop|declin|decreas|down|loss)|(fall|drop|decline|decrease) in (its )?profit|(lower|reduc)\w* (its )?profit'
    must_not:
      - {regex: '(?i)(\bnot|n[''’]t) (true|rise|fall|drop)', tag: denies}
      - {regex: '(?i)\b(?!12\b|5\b)\d+ ?(%|percent)', tag: wrong-number}
    targets: [The bakery chain's sales rose 12 percent but its profit fell 5 percent because flour cost more.]
    difficulty: hard
    xfail: {reason: Edits the text at length instead of summarizing it, models: [smollm2-135m]}
