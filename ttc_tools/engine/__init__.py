"""Trust the Critics, and all that it takes to run its stages. Nothing here knows of a task."""
