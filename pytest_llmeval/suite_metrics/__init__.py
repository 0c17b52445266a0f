"""What is measured over a suite as a whole, such as accuracy or a share of replies.

`reading` turns a suite's `metrics` into specs, and gives its cases their probes. `measuring` runs
those on each answer, and sums the results up when the run ends. The built-in metrics are in
`classification`, `expectations` and `replies`. `gate/metrics.py` holds them to a baseline.
"""
