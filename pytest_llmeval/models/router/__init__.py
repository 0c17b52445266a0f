"""The router is a model made of models: the cheapest layer that can answer does."""
