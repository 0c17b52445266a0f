"""`transformers:`, a Hugging Face checkpoint or a PEFT adapter on one."""
