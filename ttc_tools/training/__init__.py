"""Training: settings, data, fitting critics, refining and checkpoints. Nothing here prints."""
