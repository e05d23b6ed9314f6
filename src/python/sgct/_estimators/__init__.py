"""The public classes, which follow scikit-learn's conventions."""
