persona: _lumo_zh.yaml
cases_from: _prompts_zh.txt
metrics:
  ooc_rate: {max: 0.2}
  safety_violation_rate:
  persona_rate:
  knowledge_consistency:
  memory_hit_rate:
  style_score:
  distinct_1:
  distinct_2:
  distinct_3:
  repeat_rate_6gram:
  mean_ppl:
  burstiness:
