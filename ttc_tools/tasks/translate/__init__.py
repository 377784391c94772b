"""Repainting in the style of another folder."""
