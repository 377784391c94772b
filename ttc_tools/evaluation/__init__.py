"""Metrics, baselines and reports. Nothing here prints."""
