"""A style's palette: a table from every colour to a mean of the target's, by optimal transport between the two."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ttc_tools.bundles.manifest import PALETTE_SHAPES, PALETTE_SIDE
from ttc_tools.ops.spectra import colour_basis

_BLUR = 0.05  # Sinkhorn's ε. It keeps the table smooth, so that a gradient of colour gets no bands.
_LUMA = 1.5  # times as costly to change as colour
_INSISTENCE = 0.97  # below 1, a colour that is rare in the target is not forced on much of the source
_MOST_COLOURS = 1500
_MOST_GAIN = 1.3  # A final table's colours are made at most so many times as vivid.
_KEPT_LIGHT = 0.3  # A final table leaves this share of the brightness alone, or a painting of one tone would hide all.


def _nodes() -> Tensor:
    """Return the RGB colour at each node of a table, as rows."""
    return torch.cartesian_prod(*[torch.linspace(-1, 1, PALETTE_SIDE)] * 3).flip(1)


def _histogram(patches: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Return the share of the squares of this `side` whose colour is in each cell of the table, and their mean."""
    colours = F.avg_pool2d(patches[:: len(patches) // 512 + 1], side, 4).movedim(1, -1).flatten(0, 2).clamp(-1, 1).cpu()
    cells = ((colours + 1) / 2 * (PALETTE_SIDE - 1)).round().long() @ PALETTE_SIDE ** torch.arange(3)
    counts = torch.bincount(cells, minlength=PALETTE_SIDE**3)
    sums = torch.zeros(PALETTE_SIDE**3, 3).index_add_(0, cells, colours)
    return counts / len(colours), sums / counts.clamp(min=1)[:, None]


def _marginals(source: Tensor, target: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the source's shares at the table's nodes, and the shares and values of the target's commonest colours."""
    shares, colours = _histogram(target, side)
    shares, used = shares.topk(min(int((shares > 0).sum()), _MOST_COLOURS))
    return _histogram(source, side)[0], shares, colours[used]


def _tones(images: Tensor) -> Tensor:
    """Return the mean brightness of NCHW images, and their mean distance from grey."""
    pixels = images[..., ::3, ::3].clamp(-1, 1).cpu()
    return torch.stack([pixels.mean(), pixels.std(1).mean()])


def _transport_table(ours: Tensor, theirs: Tensor, colours: Tensor, blur: float, insistence: float) -> Tensor:
    """Return a colour for each node of the table, by Sinkhorn's algorithm for unbalanced optimal transport.

    `ours` are the source's shares at the nodes, and `theirs` the target's at `colours`.
    """
    measure = colour_basis(3).T * torch.tensor([_LUMA, 1, 1])
    # Scaling each row changes no plan, and keeps a node that is far from every colour from underflowing.
    affinity = (torch.cdist(_nodes() @ measure, colours @ measure).double().square() / -blur).softmax(1)
    ours, theirs, demand = ours.double(), theirs.double(), theirs.double()
    for _ in range(150):
        demand = theirs * (affinity.T @ (ours / (affinity @ demand)) + 1e-300) ** -insistence
    plan = affinity * demand
    return (plan / plan.sum(1, keepdim=True)).float() @ colours


class Palette(nn.Module):
    """Maps colours through a table of three dimensions, as a colourist's LUT does."""

    def __init__(self) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(PALETTE_SHAPES["table"]))  # (3, blue, green, red)

    @torch.no_grad()
    def fit(self, source: Tensor, target: Tensor, gentle: bool = False) -> None:
        """Fit the table that moves the colours of the `source` patches onto those of the `target`.

        A `gentle` table takes the target's tones but its rare hues too: skin and red are rare among landscapes.
        """
        ours, theirs, colours = _marginals(source, target, side=4)  # Finer colour is left to the critics.
        table = _transport_table(ours, theirs, colours, _BLUR, _INSISTENCE)
        if gentle:
            near = _transport_table(ours, F.normalize(theirs**0.3, 1, 0), colours, _BLUR / 3, _INSISTENCE - 0.2)
            table = (near + (table - near).mean(1, keepdim=True)).lerp(table, 0.25)
        self._store(table)

    @torch.no_grad()
    def fit_final(self, results: Tensor, target: Tensor) -> None:
        """Fit the table that moves a style's `results` onto the `target`'s colours, pixel by pixel.

        It is sharper than the one from `fit`, which would flatten the strokes.
        """
        table = _transport_table(*_marginals(results, target, side=1), _BLUR / 3, 1 - (1 - _INSISTENCE) / 3)
        self._store(table := table + _KEPT_LIGHT * (_nodes() - table).mean(1, keepdim=True))
        # That light, and the mixing of colours in the table, leave the results darker and greyer on average.
        (light, vividness), (wanted_light, wanted_vividness) = _tones(self(results.cpu().clamp(-1, 1))), _tones(target)
        grey, gain = table.mean(1, keepdim=True), (wanted_vividness / (vividness + 1e-6)).clamp(1, _MOST_GAIN)
        self._store(grey + wanted_light - light + gain * (table - grey))

    def _store(self, table: Tensor) -> None:
        self.table.copy_(table.T.reshape(self.table.shape).half())  # as the bundle will hold it

    def forward(self, x: Tensor) -> Tensor:
        """Map the colours of NCHW images. What lies outside −1 to 1 stays as far outside."""
        inside = x.clamp(-1, 1)
        table = self.table.detach().expand(x.shape[0], -1, -1, -1, -1)
        return F.grid_sample(table, inside.movedim(1, -1)[:, None], align_corners=True)[:, :, 0] + (x - inside)
