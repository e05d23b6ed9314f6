"""Regression on one sparse grid of hierarchical hat functions, with the identity penalty."""
