"""Training models, and scoring them."""
