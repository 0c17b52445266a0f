"""`evaluate(case, model, context)`, and the steps of one case."""
