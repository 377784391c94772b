"""Training a denoiser on pairs of degraded and clean patches."""
