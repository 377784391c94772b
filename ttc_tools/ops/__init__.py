"""Plain operations on image tensors, which know nothing of critics: padding, blurs, resizing, flow and spectra."""
