"""Learning a user's own noise from their noisy images, and judging a denoiser with no clean ones."""
