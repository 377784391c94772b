"""Training as a user would, for the benchmarks that score the result."""

import time

import ttc_tools
from ttc_tools.training.events import Observer


class Notes(Observer):
    def note(self, message):
        print(f"  {message}", flush=True)


def trained(work, name, source, target, **settings):
    """Bundles are kept in the work folder, so that they can be scored again."""
    output = work / f"{name}.safetensors"
    if not output.exists():
        start = time.monotonic()
        ttc_tools.train(source, target, output=output, device="cpu", observer=Notes(), overwrite=True, **settings)
        print(f"  trained in {time.monotonic() - start:.0f} s")
    return ttc_tools.load(output, "cpu")
