"""Exporting a bundle as an ONNX graph."""

import io
import warnings
from pathlib import Path
from typing import Any

import torch

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, require_extra
from ttc_tools.tasks.applying import Applier

_OPSET = 20  # the first to sample a table of three dimensions, as a palette is


def write_onnx(path: Path, applier: Applier, steps: int) -> None:
    """Write the first `steps` of a bundle as one graph for NCHW floats of any size, in place of any file at `path`.

    Raises TtcError if this kind of bundle cannot be exported.
    """
    require_extra("onnx", "onnx", "exporting")
    graph: Any = applier.graph(steps)
    if applier.manifest.architecture.size:
        raise TtcError("this bundle's critics take one size only, so it cannot be exported")
    inputs, coded = graph.examples(), io.BytesIO()
    sizes = {name: {0: "batch", 2: "height", 3: "width"} for name in ("image", "result")}
    sizes |= {name: {0: "batch", 2: f"{name}_height", 3: f"{name}_width"} for name in inputs.keys() - sizes.keys()}
    # With autograd on, the critics use only operations that ONNX has. They are traced: reasoning about their sizes,
    # as torch.export does, takes minutes.
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        graph(*inputs.values())  # which works out the kernels, so that they are traced as constants
        torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            coded,  # type: ignore[arg-type]
            input_names=[*inputs],
            output_names=["result"],
            dynamic_axes=sizes,
            opset_version=_OPSET,
            dynamo=False,
        )
    with replacing(path) as draft:
        draft.write_bytes(coded.getbuffer())
