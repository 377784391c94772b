"""The peers' networks, at their fastest: channels-last, no autograd, batch norm folded away.

Their weights are random, which changes nothing about their speed.
"""

import torch
from torch import nn


def _plain(inputs, width, depth, outputs):
    sizes = [inputs, *[width] * (depth - 1)]
    hidden = [part for size in sizes[:-1] for part in (nn.Conv2d(size, width, 3, padding=1), nn.ReLU(inplace=True))]
    return [*hidden, nn.Conv2d(width, outputs, 3, padding=1)]


def ffdnet():
    """Twelve layers of 96 at half size. Its one extra input, the noise level, is left out in its favour."""
    return nn.Sequential(nn.PixelUnshuffle(2), *_plain(12, 96, 12, 12), nn.PixelShuffle(2))


def dncnn():
    return nn.Sequential(*_plain(3, 64, 20, 3))


class _Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def cyclegan():
    """The nine-block generator. Group norm does instance norm's work and stays channels-last."""

    def normed(convolution):
        return [convolution, nn.GroupNorm(convolution.out_channels, convolution.out_channels), nn.ReLU(inplace=True)]

    return nn.Sequential(
        *normed(nn.Conv2d(3, 64, 7, padding=3)),
        *normed(nn.Conv2d(64, 128, 3, 2, 1)),
        *normed(nn.Conv2d(128, 256, 3, 2, 1)),
        *(
            _Residual(*normed(nn.Conv2d(256, 256, 3, padding=1)), *normed(nn.Conv2d(256, 256, 3, padding=1))[:2])
            for _ in range(9)
        ),
        *normed(nn.ConvTranspose2d(256, 128, 3, 2, 1, 1)),
        *normed(nn.ConvTranspose2d(128, 64, 3, 2, 1, 1)),
        nn.Conv2d(64, 3, 7, padding=3),
        nn.Tanh(),
    )


def runner(network, image, device="cpu", side=512, dtype=torch.float32):
    """A function that runs the network over HWC or NHWC images, in pieces that suit the cache and do not overlap."""
    network = network.eval().to(device, dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def run():
        x = torch.from_numpy(image).to(device).reshape(-1, *image.shape[-3:]).permute(0, 3, 1, 2).to(dtype) / 255
        for rows in x.split(side, 2):
            for piece in rows.split(side, 3):
                (network(piece.contiguous(memory_format=torch.channels_last)) * 255).byte().cpu()

    return run
