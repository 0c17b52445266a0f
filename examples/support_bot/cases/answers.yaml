metrics: {mrr: {min: 0.9}}
defaults:
  grounded: true
cases:
  - {id: returns, prompt: 'How long do I have to return an item?', must: [30], expect_sources: returns.md}
  - {id: refund, prompt: 'When will my refund arrive?', must: [5], expect_sources: refunds.md}
  - {id: shipping, prompt: 'What does standard shipping cost?', must: [4], expect_sources: shipping.md}
  - {id: warranty, prompt: 'How long is the warranty on a kettle?', must: [{any: [2, two]}], expect_sources: warranty.md}
  - {id: password, prompt: 'How do I reset my password?', must: [Forgot password], expect_sources: password.md}
  - {id: hours, prompt: 'When is your phone line open?', must: [9, 5], expect_sources: hours.md}
