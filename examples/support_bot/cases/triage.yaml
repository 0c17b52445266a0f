model: sorter
metrics:
  accuracy: {field: queue, max_drop: 0.1}
cases:
  - {id: charged-twice, prompt: I was charged twice for order A-1042., json: {queue: billing, order: A-1042}}
  - {id: wrong-invoice, prompt: Please correct the tax on my invoice., json: {queue: billing}}
  - {id: late-parcel, prompt: My package B-2210 has not been delivered., json: {queue: shipping, order: B-2210}}
  - {id: lost-parcel, prompt: The courier lost my parcel., json: {queue: shipping}}
  - {id: login, prompt: I cannot log in to my account., json: {queue: account}}
  - {id: password-mail, prompt: The password reset email never comes., json: {queue: account}}
