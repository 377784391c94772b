"""Pages as tensors, taken apart into the planes that a bundle should see. Pixels stay on their device."""
