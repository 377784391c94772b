"""Reading image files as arrays with their metadata, and writing them back. Nothing here imports torch."""

MAX_MEGAPIXELS = 500.0  # the default limit on a picture
