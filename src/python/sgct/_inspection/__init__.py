"""Sensitivity analysis of fitted models: Sobol indices, main effects and interactions."""
