"""Simulated noise, wide enough for real files, made on the device. Here images are NCHW, RGB, from 0 to 1."""
