"""Plain data, and the interfaces between the layers."""
