"""Denoising planes of any size with a trained stack."""
