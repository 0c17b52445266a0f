"""`metric`, and the built-in metrics: `(prediction, targets, extras)` in, 0 to 1 out."""
