"""Results in; text for people and files for programs out."""
