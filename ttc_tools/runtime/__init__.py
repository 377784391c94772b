"""Where and how the work runs: devices, precision, progress and time."""
