"""One target's view of the training rows: feature transforms, loss, weights and folds."""
