"""What a training run is given, and how it reports: settings, images and events."""
