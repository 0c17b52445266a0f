"""A run: the models that answer it, its folder, its shards and its end."""
