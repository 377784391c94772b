"""KID and FID between a model's results and a folder that has no pairs for them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from skimage.color import rgb2gray
from torch import Tensor

from ttc_tools.errors import TtcError, describe_error, require_extra
from ttc_tools.evaluation.paired import ssim
from ttc_tools.evaluation.report import Report
from ttc_tools.images.figures import to_display
from ttc_tools.images.files import read_picture
from ttc_tools.images.folders import find_images
from ttc_tools.images.memory import page_of
from ttc_tools.images.picture import Page
from ttc_tools.model import Model

FEATURES = "timm/inception_v3.tv_in1k"


def _feature_network() -> torch.nn.Module:
    """Return Inception v3 without its classifier, fetching it from the Hub if need be."""
    timm = require_extra("timm", "eval", "scoring by KID and FID")
    try:
        return timm.create_model(FEATURES.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    except Exception as error:  # whatever the Hub's client raises
        raise TtcError(f"cannot fetch {FEATURES}: {describe_error(error)}") from error


def _distance(kind: Any, real: Tensor, made: Tensor, **options: int) -> Any:
    """Return one of torchmetrics' distances between two sets of features, which are given as rows."""
    as_given: Any = torch.nn.Identity()
    as_given.num_features = real.shape[1]
    metric = kind(as_given, **options)
    metric.update(real.cpu().double(), real=True)
    metric.update(made.cpu().double(), real=False)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return metric.compute()


def fid(real: Tensor, made: Tensor) -> float:
    """Return the Fréchet inception distance between two sets of features, which are given as rows."""
    from torchmetrics.image.fid import FrechetInceptionDistance

    return _distance(FrechetInceptionDistance, real, made).item()


def kid(real: Tensor, made: Tensor) -> float:
    """Return the kernel inception distance between two sets of features, times 1000."""
    from torchmetrics.image.kid import KernelInceptionDistance

    size = min(len(real), len(made), 1000)
    return 1000 * _distance(KernelInceptionDistance, real, made, subsets=100, subset_size=size)[0].item()


def _results(model: Model, sources: list[Path], count: int, stops: list[int], seed: int) -> Iterator[list[Page]]:
    """Yield each source image at each stop or, with no sources, each of `count` samples."""
    if not sources:
        for path in model.sample_trajectory(count, stops, seed).movedim(2, -1).unbind(1):
            yield [page_of(image) for image in path.numpy()]
    for index, file in enumerate(sources):
        # One seed for all would give every image the same texture, which these scores would notice.
        yield model.render(read_picture(file).pages[0], stops, model.read_options({"seed": seed + index}))


def evaluate_folders(
    model: Model, source: Path | None, target: Path, stops: Iterable[int] = (), seed: int = 0
) -> Report:
    """Return KID and FID against `target`, before any step and after each number in `stops`.

    A generator needs no `source`.
    """
    require_extra("torchmetrics", "eval", "scoring by KID and FID")
    stops = sorted({0, *(stops or [model.count_steps(None)])})
    sources, targets = find_images(source) if source else [], find_images(target)
    if 1 in (len(sources), len(targets)):
        raise TtcError("KID and FID need at least two images in each folder")
    network = _feature_network().to(model.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def features(images: list[np.ndarray]) -> Tensor:
        x = torch.from_numpy(np.stack(images)).to(model.device).permute(0, 3, 1, 2) / 127.5 - 1
        return network(F.interpolate(x, 299, mode="bilinear"))

    real = torch.cat([features([to_display(read_picture(file).pages[0])]) for file in targets])
    made, similarities = [], []
    for pages in _results(model, sources, len(targets), stops, seed):
        results = [to_display(page) for page in pages]
        made.append(features(results))
        greys = [rgb2gray(result)[..., None] for result in results]
        similarities.append([ssim(grey, greys[0]) for grey in greys])
    columns = zip(stops, torch.stack(made, 1), np.mean(similarities, 0).tolist(), strict=True)
    rows = [
        {"step": stop, "kid": kid(real, ours), "fid": fid(real, ours), "ssim_to_input": similarity}
        for stop, ours, similarity in columns
    ]
    return Report(len(made), rows, {"features": FEATURES, "target images": str(len(targets))})
