"""Files to arrays plus metadata, and back. Nothing here imports torch."""
