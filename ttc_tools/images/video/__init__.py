"""Giving a clip new pixels, a few frames at a time. Its modules need PyAV, which the `video` extra installs."""
