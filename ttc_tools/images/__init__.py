"""Files to arrays plus metadata, and back. Nothing here imports torch."""

MAX_MEGAPIXELS = 500.0  # the default limit on a picture
