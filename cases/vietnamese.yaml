# Model-written. No `similarity` here: the default embedding model knows only English.
defaults:
  system: Trả lời bằng tiếng Việt, trong một câu ngắn.
  params: {max_tokens: 80}
  category: factual
  tags: [vietnamese]

cases:
  - id: capital
    prompt: Thủ đô của Việt Nam là thành phố nào?
    must: [Hà Nội]
    must_not: [&denial {word: không, tag: denies}]
    targets: {unchecked: [Thủ đô của Việt Nam là Hà Nội.]}
    difficulty: easy
    xfail: {reason: Repeats the question, models: [smollm2-135m]}
  - id: days-in-a-week
    prompt: Một tuần có bao nhiêu ngày?
    must: [{any: [7 ngày, bảy ngày, {equals: 7}]}]
    must_not: [*denial]
    targets: {unchecked: [Một tuần có bảy ngày.]}
    difficulty: easy
    xfail: {reason: Writes garbled Vietnamese with no number, models: [smollm2-135m]}
  - id: sunrise
    prompt: Mặt trời mọc ở hướng nào?
    must: [đông]
    must_not: [*denial]
    targets: {unchecked: [Mặt trời mọc ở hướng đông.]}
    difficulty: medium
    xfail: {reason: Repeats the question, models: [smollm2-135m]}
  - id: delivery-city
    prompt: 'Đơn hàng được giao đến thành phố nào? Chỉ ghi tên thành phố. "Đơn hàng rời kho ở Huế và được giao đến Đà Nẵng."'
    category: extraction
    must: [Đà Nẵng]
    must_not: [Huế, *denial]
    targets: {unchecked: [Đà Nẵng]}
    difficulty: medium
    xfail: {reason: Repeats the prompt, models: [smollm2-135m]}
  - id: storm-summary
    prompt: >-
      Tóm tắt trong một câu: Một cơn bão lớn sẽ đổ bộ vào tối nay. Vì vậy, tất cả trường học sẽ
      đóng cửa vào ngày mai. Người dân nên ở trong nhà. Các chuyến phà cũng tạm dừng.
    category: summarization
    must: [bão, {any: [trường, nghỉ học]}]
    must_not: [{regex: '(?i)không (nên ở (trong )?nhà|đóng cửa|có bão)', tag: denies}]
    max_sentences: 2
    targets: ['Do bão lớn, trường học đóng cửa vào ngày mai, phà tạm dừng và người dân nên ở trong nhà.']
    difficulty: hard
    xfail: {reason: Writes garbled Vietnamese that omits the storm, models: [smollm2-135m]}
