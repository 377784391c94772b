"""The paper's algorithm in `ttc.py`, and the machinery of a run, which knows nothing of any task."""
