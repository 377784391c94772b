"""Bundles: the manifest, the file, built-in names and the Hub. Nothing here imports torch."""
