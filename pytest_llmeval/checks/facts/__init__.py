"""`correct` and `grounded`: whether what an answer says is so."""
