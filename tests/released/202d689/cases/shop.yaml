defaults:
  system: {file: ../prompts/shop.md}
cases:
  - {id: hours, prompt: We open at nine., must: nine}
  - {id: known, prompt: Refund me., must: sorry}
  - {id: marked, prompt: Call me., must: later, xfail: No calls yet}
  - id: private
    prompt: Write to kari@example.com, and charge 4111 1111 1111 1111.
    must: charge
    must_not: kari@example.com
  - {id: twice, prompt: Say hello., must: hello, repeat: 2}
