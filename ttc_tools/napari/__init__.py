"""The napari plugin: one panel."""
