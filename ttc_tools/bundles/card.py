"""The model card that goes to the Hub with a bundle."""

import json

from ttc_tools.bundles.manifest import Manifest


def model_card(manifest: Manifest, repo: str, takes_images: bool) -> str:
    """Return a bundle's card as Markdown. It is made from the manifest alone, which holds no path, name or image."""
    rows = (
        f"| {n} | {w1:.4f} | {size:.4f} |"
        for n, (w1, size) in enumerate(zip(manifest.w1, manifest.step_sizes, strict=True), 1)
    )
    lines = [
        "---",
        "library_name: ttc-tools",
        f"pipeline_tag: {'image-to-image' if takes_images else 'unconditional-image-generation'}",
        f"tags: [trust-the-critics, {manifest.task}]",
        "---",
        f"# {repo}",
        "",
        f"{manifest.steps} critics trained to {manifest.task} images by "
        "[Trust the Critics](https://arxiv.org/abs/2111.15099). With `ttc-tools` installed:",
        "",
        f"    ttc {manifest.task} {'photo.jpg ' * takes_images}--bundle {repo}",
        "",
        "## Training",
        "",
        f"Phases: {', '.join(manifest.phases)}.",
        "",
        *(f"    {line}" for line in json.dumps(manifest.settings, indent=2).splitlines()),
        "",
        "| Step | W₁ per pixel | Step size |",
        "|---|---|---|",
        *rows,
    ]
    return "\n".join(lines) + "\n"
