"""The default method, which selects its own basis and priors. Start reading at `pipeline.py`."""
