"""Files in, cases out."""
