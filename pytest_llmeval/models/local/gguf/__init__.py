"""Runs a GGUF file on llama.cpp, in batches that change no answer."""
