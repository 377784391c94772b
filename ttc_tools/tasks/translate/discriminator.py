"""Telling paintings from a style's results by the frozen features of a ResNet-18, as Sauer et al. (2021) do."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from ttc_tools.ops.pixels import with_channels
from ttc_tools.ops.spectra import block_spectra, colour_basis

RESNET = "timm/resnet18.a1_in1k"  # Its weights have torchvision's names.
_WINDOW = 32  # Spectra are taken in squares of this side.
_FLOOR = (3 / 255) ** 2  # Detail with less power cannot be seen, and is mostly the paintings' JPEG coding.
_CONTRAST = 2.2  # This brings pixels from −1 to 1 to the deviation that the ResNet was trained on.
_ZOOMS = (0.86, 1.0)


def _zoom_randomly(x: Tensor) -> Tensor:
    """Enlarge a random part of each image a little. At one scale, the critics would learn the ResNet's grid."""
    share = x.new_empty(len(x), 1, 1).uniform_(*_ZOOMS)
    shift = x.new_empty(len(x), 2, 1).uniform_(-1, 1) * (1 - share)
    matrices = torch.cat([torch.eye(2, device=x.device) * share, shift], 2)
    return F.grid_sample(x, F.affine_grid(matrices, [*x.shape], align_corners=False), "bilinear", "border", False)


def _log_spectra(x: Tensor, colours: Tensor) -> Tensor:
    """Return the log power spectra of overlapping windows of RGB images, as the channels of a small image.

    They are taken in each row of `colours`. A weave is a peak there, however faint. The ResNet takes it for canvas.
    """
    side = min(_WINDOW, x.shape[2])
    spectra = block_spectra(torch.einsum("oc,nchw->nohw", colours, x), side).flatten(2).mT
    power = spectra.real.square() + spectra.imag.square()
    return (power + _FLOOR).log().unflatten(2, (2 * x.shape[2] // side - 1, -1))


def _head(features: Tensor) -> nn.Module:
    """Return a small network that scores each place of such NCHW features."""
    width, spatial = features.shape[1], nn.Conv2d(64, 64, 3, 2 if features.shape[2] > 8 else 1, 1)
    return nn.Sequential(nn.Conv2d(width, 64, 1), nn.LeakyReLU(0.2), spatial, nn.LeakyReLU(0.2), nn.Conv2d(64, 1, 1))


class Discriminator(nn.Module):
    """This has a small trainable head on each early stage of a frozen ResNet-18, and another on local spectra."""

    def __init__(self, weights: Path, paintings: Tensor) -> None:
        """Load the ResNet's `weights`, and standardise its features by those of some NCHW `paintings`."""
        from torchvision.models import resnet18  # It takes a second to import, which no other run should pay.

        super().__init__()
        net = resnet18()
        net.load_state_dict(load_file(weights))
        first = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool, net.layer1)
        self.stages = nn.ModuleList([first, net.layer2, net.layer3]).eval().requires_grad_(False)
        self.to(paintings.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._colours = colour_basis(3).to(paintings)  # A CUDA graph could not copy it to the device.
        features = self._raw_features(paintings)
        self.heads = nn.ModuleList(map(_head, features)).to(paintings.device)
        self._spreads = [
            (each.mean((0, 2, 3), keepdim=True), each.std((0, 2, 3), keepdim=True) + 0.1 * each.std())
            for each in features
        ]

    def _raw_features(self, images: Tensor) -> list[Tensor]:
        images = with_channels(_zoom_randomly(images), 3)
        x = (images * _CONTRAST).contiguous(memory_format=torch.channels_last)
        return [*[x := stage(x) for stage in self.stages], _log_spectra(images, self._colours)]

    def features(self, images: Tensor) -> list[Tensor]:
        """Return each head's standardised features of NCHW images, which run from −1 to 1."""
        return [
            (x - mean) / spread for x, (mean, spread) in zip(self._raw_features(images), self._spreads, strict=True)
        ]

    def hinge_loss(self, real: list[Tensor], made: list[Tensor]) -> Tensor:
        """Return the heads' own loss, given the features of paintings and of results."""
        terms = [
            F.relu(1 - head(a)).mean() + F.relu(1 + head(b.detach())).mean()
            for head, a, b in zip(self.heads, real, made, strict=True)
        ]
        return torch.stack(terms).sum()

    def generator_loss(self, made: list[Tensor]) -> Tensor:
        """Return the non-saturating loss of results with these features. It falls as they pass for paintings."""
        return torch.stack([F.softplus(-head(x)).mean() for head, x in zip(self.heads, made, strict=True)]).sum()
