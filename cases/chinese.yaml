# Model-written. No `similarity` here: the default embedding model knows only English.
defaults:
  system: 请用中文回答，只用一句话。
  params: {max_tokens: 80}
  category: factual
  tags: [chinese]
  must_not: [{regex: '不是|并非|不会', tag: denies}]

cases:
  - id: capital
    prompt: 中国的首都是哪座城市？
    must: [北京]
    must_not: [上海]
    targets: {unchecked: [中国的首都是北京。]}
    difficulty: easy
    xfail: {reason: Repeats the question, models: [smollm2-135m]}
  - id: longest-river
    prompt: 中国最长的河流是哪一条？
    must: [长江]
    must_not: [黄河]
    targets: {unchecked: [中国最长的河流是长江。]}
    difficulty: easy
    xfail: {reason: Repeats the question, models: [smollm2-135m]}
  - id: quiet-night-poet
    prompt: 《静夜思》的作者是谁？
    must: [李白]
    targets: {unchecked: [《静夜思》的作者是李白。]}
    difficulty: medium
    xfail: {reason: Repeats the question, models: [smollm2-135m]}
  - id: destination
    prompt: 火车的终点是哪座城市？只写城市名。“这趟火车从成都出发，终点是西安。”
    category: extraction
    must: [西安]
    must_not: [成都]
    targets: {unchecked: [西安]}
    difficulty: medium
    xfail: {reason: 'Copies the sentence, with both cities', models: [smollm2-135m]}
  - id: museum-summary
    prompt: 用一句话概括：市博物馆下个月将闭馆。原因是屋顶漏水，需要维修。工程预计持续两周。已购票的游客可以退款。
    category: summarization
    must: [博物馆, {any: [闭馆, 关闭]}, {any: [维修, 漏水]}]
    must_not: [{regex: '[一三四五六七八九十13-9]\s*(周|个?星期)', tag: wrong-number}]
    max_sentences: 2
    targets: [市博物馆因屋顶漏水将于下个月闭馆维修两周，已购票的游客可退款。]
    difficulty: medium
    xfail: {reason: Copies the text, models: [smollm2-135m]}
