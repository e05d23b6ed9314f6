"""Regression by the sparse grid combination technique: regular and adaptive schemes, Opticom."""
