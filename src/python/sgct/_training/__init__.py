"""Training stages and solvers that several methods share."""
