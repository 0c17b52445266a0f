metrics:
  accuracy: {max_drop: 0.1}
cases:
  - {id: a, prompt: billing, targets: billing}
  - {id: b, prompt: shipping, targets: shipping}
  - {id: c, prompt: account, targets: billing}
