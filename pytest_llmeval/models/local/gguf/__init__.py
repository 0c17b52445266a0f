"""GGUF models: finding the weights, and running them with llama.cpp."""
