"""The fitted model: a tree of immutable nodes over plain arrays. Start reading at `node.py`."""
