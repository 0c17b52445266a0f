"""Baselines, and judging a run against one. `config.GateConfig` names those of a run.

One case, as its test ends:
    `matching` finds its entry, `blame` says how it differs from that, `confirm` samples it again
    if that may be chance, and `decision` decides.
The whole run:
    `compare` takes that decision for each case, and adds the `limits` on means and cost, and the
    suite `metrics`. `verdict` sums the run up, with or without a baseline.
The baseline itself:
    `baseline` is what it keeps, `store` its files, `saving` what a save rewrites, and `history` its
    git log.
"""
