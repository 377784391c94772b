"""A bundle as an ONNX graph."""

import warnings
from pathlib import Path
from typing import Any

import torch

from ttc_tools.atomic import replacing
from ttc_tools.errors import TtcError, require_extra
from ttc_tools.tasks.applying import Applier

_OPSET = 20  # the first to sample a table of three dimensions, as a palette is


def write_onnx(path: Path, applier: Applier, steps: int) -> None:
    require_extra("onnxscript", "onnx", "exporting")
    graph: Any = applier.graph(steps)
    if applier.manifest.architecture.size:
        raise TtcError("this bundle's critics take one size only, so it cannot be exported")
    inputs, free = graph.examples(), torch.export.Dim.DYNAMIC
    # With autograd on, the critics use only operations that ONNX has.
    with torch.inference_mode(False), torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.eval(),
            tuple(inputs.values()),
            input_names=[*inputs],
            output_names=["result"],
            dynamic_shapes=[{0: free, 2: free, 3: free}] * len(inputs),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # stack traces, with the paths of this computer
        del node.metadata_props[:]
    del model.graph.value_info[:], model.graph.metadata_props[:]
    for value in (*model.graph.input, *model.graph.output):
        sizes, margin = value.type.tensor_type.shape.dim, "+16" if value.name == "noise" else ""
        sizes[0].dim_param, sizes[2].dim_param, sizes[3].dim_param = "batch", f"height{margin}", f"width{margin}"
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())
