"""The default settings for each task, preset and size."""

from typing import Any

from ttc_tools.errors import TtcError
from ttc_tools.training.settings import Method, Settings, is_noise

# A row applies when all of its words do, and later rows win. `plain` is for --plain, and `own` for all but the paper.
# `adapt` is for a run that starts from a bundle, and `restore` for a degradation that is not noise.
_ROWS: dict[str, dict[str, Any]] = {
    "": {"minutes": 10.0, "step_fraction": 0.9, "learning_rate": 2e-3, "held_pixels": 2**24},
    "large": {"held_pixels": 2**28},
    "adapt": {"minutes": 3.0, "first_share": 1.0},
    #
    "denoise own": {"steps": 4, "batch_size": 8, "crop_size": 48, "patch_size": 128},
    "denoise default": {"critic": "small", "makes_pairs": True},
    "denoise default small": {"step_fraction": 0.7, "learning_rate": 4e-3},
    "denoise default large": {"critic": "large", "step_fraction": 0.7, "learning_rate": 2.5e-3}
    | {"batch_size": 32, "crop_size": 96, "patch_size": 128},
    "denoise adapt": {"learning_rate": 6e-4},
    "denoise adapt small": {"batch_size": 4, "crop_size": 64, "patch_size": 96},
    "denoise adapt restore": {"learning_rate": 2.5e-3},
    # A larger critic learns the folders' content instead of their noise. Unpaired crops hide faint noise behind their
    # content, which momentum averages out. Larger batches would too, but leave a CPU too few iterations.
    # With no refinement to mend an overshoot, short steps do better.
    "denoise plain": {"critic": "tiny", "steps": 20, "batch_size": 24, "step_fraction": 0.5, "betas": (0.9, 0.99)},
    "denoise plain large": {"batch_size": 256},
    #
    "translate own": {"critic": "style", "steps": 30, "batch_size": 8, "crop_size": 64, "patch_size": 128},
    # At a lower rate and the paper's penalty, critics learn grain long before they learn strokes.
    "translate default": {"steps": 6, "learning_rate": 8e-3, "penalty_weight": 100.0}
    | {"priming": (0.04, 0.015), "varies_scale": True, "palette": True},
    "translate own large": {"batch_size": 64},
    #
    # From noise W₁ is large, and a critic must grow steep in few minibatches: a high rate and a softer penalty let it.
    # A dense critic sees whole samples, and would learn a small pool of them by heart.
    "generate own": {"critic": "dense", "steps": 40, "batch_size": 64, "crop_size": 32}
    | {"learning_rate": 1.5e-2, "penalty_weight": 100.0, "pool_share": 0.6},
    "generate own large": {"batch_size": 512},
    #
    "paper": {"minutes": None, "iterations": 5000, "learning_rate": 1e-4, "muon": False, "betas": (0.5, 0.999)}
    | {"falling_rate": False, "fresh_optimiser": True, "fresh_samples": True, "first_share": 1.0, "plain": True},
    "denoise paper": {"critic": "Lunz", "steps": 20, "batch_size": 16, "crop_size": 128, "step_fraction": 0.7},
    "translate paper": {"critic": "SNDCGAN", "steps": 30, "batch_size": 16, "crop_size": 128, "whole_source": True},
    "generate paper": {"critic": "InfoGAN", "steps": 20, "batch_size": 50, "crop_size": 32, "resized": (28, 32)},
}


def resolve_settings(task: str, given: dict[str, Any], adapts: bool = False) -> Settings:
    """Return the preset that the user's checked settings name, with those settings laid over it.

    `adapts` says that the run starts from a bundle.
    """
    preset = "paper" if given.get("preset") == "paper" else "plain" if given.get("plain") else "default"
    words = {task, preset, given.get("size", "small"), *([] if preset == "paper" else ["own"]), *["adapt"] * adapts}
    words |= set() if is_noise(given.get("degrade", ())) else {"restore"}
    chosen = {name: value for key, row in _ROWS.items() if set(key.split()) <= words for name, value in row.items()}
    method = Method(**{name: chosen.pop(name) for name in Method.__struct_fields__ if name in chosen})
    if given.get("refine_iterations") and "iterations" not in given and not adapts:
        raise TtcError("from scratch, --refine-iterations needs --iterations too")
    if "minutes" in given or "iterations" in given or given.get("refine_iterations"):
        chosen |= {"minutes": None, "iterations": None}
    chosen |= given | {"task": task, "plain": preset != "default"}
    if preset != "default" or task == "generate":
        if chosen.get("refine_iterations"):
            raise TtcError("--refine-iterations is only for denoisers and styles, without --plain")
        chosen["refine_iterations"] = 0
    elif chosen.get("iterations"):
        chosen.setdefault("refine_iterations", 4 * chosen["iterations"] * chosen["steps"])
    return Settings(**chosen, method=method)
