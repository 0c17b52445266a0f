"""What is measured over a suite as a whole, such as accuracy or a share of replies."""
