"""Selects the next points to evaluate, from the posterior of a model. Start at `suggest.py`."""
