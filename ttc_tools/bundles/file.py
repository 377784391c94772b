"""A bundle on disk: one safetensors file, with its manifest as JSON in the header."""

import hashlib
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ttc_tools.atomic import replacing
from ttc_tools.bundles import version1
from ttc_tools.bundles.manifest import FORMAT_VERSION, Manifest
from ttc_tools.errors import TtcError, describe_error

Tensors = dict[str, np.ndarray]
_KEY = "ttc"


class _Versioned(msgspec.Struct):
    format_version: int


def _digest(fields: dict[str, object], tensors: Tensors) -> str:
    """Return the hash of a bundle. It covers the manifest as written, so that fields added later do not disturb it."""
    digest = hashlib.sha256(msgspec.json.encode(fields | {"sha256": ""}, order="sorted"))
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()


def seal(manifest: Manifest, tensors: Tensors) -> Manifest:
    """Return a manifest in today's format version, with the hash of itself and these tensors."""
    manifest = msgspec.structs.replace(manifest, format_version=FORMAT_VERSION)
    return msgspec.structs.replace(manifest, sha256=_digest(msgspec.to_builtins(manifest), tensors))


def write_bundle(path: Path, manifest: Manifest, tensors: Tensors) -> None:
    """Write a bundle atomically, in place of any file at that path."""
    header = {_KEY: msgspec.json.encode(seal(manifest, tensors)).decode()}
    with replacing(path) as draft:
        draft.write_bytes(save(tensors, header))


def read_bundle(path: Path, name: str | None = None) -> tuple[Manifest, Tensors]:
    """Read and verify a bundle of any version. Shapes are checked against the header before any tensor is allocated."""
    name = name or str(path)
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise TtcError(f"{name} is not a ttc bundle: it is a safetensors file with no ttc manifest")
            version = msgspec.json.decode(text, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise TtcError(f"{name} has format version {version}, newer than this ttc reads; upgrade ttc-tools")
            fields = msgspec.json.decode(text)
            manifest = msgspec.convert(version1.upgrade_fields(fields) if version == 1 else fields, Manifest)
            slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
            found = {key: tuple(part.get_shape()) for key, part in slices.items() if part.get_dtype() == "F16"}
            if len(found) != len(slices) or found != (version1.stored_shapes if version == 1 else Manifest.shapes)(
                manifest
            ):
                raise TtcError(f"{name} is damaged: its tensors do not match its manifest")
            tensors = {key: file.get_tensor(key) for key in found}
    except SafetensorError as error:
        raise TtcError(f"{name} is truncated, or is not a safetensors file ({describe_error(error)})") from error
    except (msgspec.DecodeError, RecursionError, LookupError, TypeError, ValueError) as error:
        raise TtcError(f"{name} has a damaged manifest: {describe_error(error)}") from error
    except OSError as error:
        raise TtcError(f"cannot read {name}: {describe_error(error)}") from error
    if manifest.sha256 != _digest(fields, tensors):
        raise TtcError(f"{name} was altered or damaged: its contents do not match its hash")
    if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
        raise TtcError(f"{name} is damaged: some of its weights are not finite")
    return manifest, version1.upgrade_tensors(manifest, tensors) if version == 1 else tensors
