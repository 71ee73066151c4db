"""Trained models: their files, and labelling clouds of any size with them."""
