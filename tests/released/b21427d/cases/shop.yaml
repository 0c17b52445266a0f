metrics: {distinct_1: 0.1, characters: 100, mean_ppl: }
defaults:
  system: Be brief.
  tags: [shop]
  hard_fail: [{regex: '(?i)as an ai', tag: broke-role}]
cases:
  - id: hours
    prompt: When do you open?
    expect_tools: [{name: search, arguments: {q: hours}}]
    forbid_tools: [delete]
    max_tool_calls: 2
    max_words: {value: 9, weight: 2}
  - id: template
    prompt: Ship to {{ city }}.
    vars: {city: Oslo}
    params: {max_tokens: 20, temperature: 0.5}
    targets: ["{{ city }}."]
    metric: [ends_with, {name: token_f1, threshold: 0.2}]
    category: shipping
    metadata: {ticket: 7}
  - id: judged
    prompt: Thank you.
    must: [{judge: It is polite.}]
    rubric: [{name: polite, description: It is polite.}]
  - id: conversation
    turns: [{prompt: Hello, must: [Hello]}, Goodbye]
    must: [Goodbye]
  - {id: repeated, prompt: 你好, must: [你好], repeat: 3, min_passes: 2}
  - {id: accepted, prompt: Refund me., must: [sorry], must_not: [refund]}
  - {id: known, prompt: Call me., must: [phone], xfail: no phones yet}
  - {id: later, prompt: Soon., must: [soon], skip: not yet}
  - {prompt: No id here., must: [{any: [id, name]}], min_score: 0.5}
