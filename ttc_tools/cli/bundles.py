"""`ttc list`, `info`, `pull` and `push`. None of them imports torch."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ttc_tools.atomic import check_writable
from ttc_tools.bundles.names import built_in, locate
from ttc_tools.cli import options
from ttc_tools.cli.output import print_result, print_table
from ttc_tools.errors import TtcError
from ttc_tools.tasks import task_named

Name = Annotated[str, Argument(help=options.BUNDLE_HELP)]
HubId = Annotated[str, Argument(metavar="USER/REPO", help="A repo on the Hugging Face Hub, with @revision if need be.")]


def list_bundles() -> None:
    """List the built-in bundles, and those already fetched from the Hub."""
    from ttc_tools.bundles.cache import cached_files
    from ttc_tools.bundles.file import read_bundle

    rows: list[list[object]] = [["Name", "Task", "Steps", "Size", "From"]]
    for origin, files in (("built in", built_in()), ("Hub cache", cached_files())):
        for name, path in files.items():
            with suppress(TtcError):  # the cache holds other libraries' models too
                manifest, _ = read_bundle(path)
                rows.append([name, manifest.task, manifest.steps, f"{path.stat().st_size / 1e6:.1f} MB", origin])
    print_table(rows)


def info(
    bundle: Name,
    as_json: options.Json = False,
    plot: Annotated[Path | None, Option(help="Also plot W₁ by step, as PNG, SVG or PDF.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Verify a bundle, and show what it is and how it was trained."""
    import msgspec

    from ttc_tools.bundles.file import read_bundle

    manifest, tensors = read_bundle(locate(bundle), bundle)
    curves = {"W₁": manifest.w1} | ({"Held-out W₁": manifest.held_out_w1} if manifest.held_out_w1 else {})
    if plot:
        from ttc_tools.evaluation.report import check_plot, plot_by_step

        check_plot(plot)
        check_writable(plot, overwrite)
        plot_by_step(plot, range(1, manifest.steps + 1), {"W₁ per pixel": curves})
    if as_json:
        print(json.dumps(msgspec.to_builtins(manifest) | {"steps": manifest.steps}, indent=2))
        return
    facts = {
        "task": manifest.task,
        "steps": f"{manifest.steps}" + f" ({manifest.recommended_steps} by default)" * bool(manifest.recommended_steps),
        "channels": manifest.architecture.channels,
        "weights": f"{sum(tensor.size for tensor in tensors.values()):,}",
        "phases": ", ".join(manifest.phases),
        "format version": manifest.format_version,
        "sha256": manifest.sha256,
        "settings": ", ".join(
            f"{name}={value}" for name, value in manifest.settings.items() if value not in (None, [])
        ),
    }
    print_table(list(facts.items()))
    print()
    rows = zip(manifest.step_sizes, *curves.values(), strict=True)
    print_table(
        [["Step", "Step size", *curves], *([step, *(f"{x:.4f}" for x in row)] for step, row in enumerate(rows, 1))]
    )


def pull(hub_id: HubId) -> None:
    """Fetch a bundle from the Hub, or update it, so that it works offline."""
    from ttc_tools.bundles import hub

    print_result(hub.pull(hub_id))


def push(
    bundle: Name,
    hub_id: HubId,
    public: Annotated[bool, Option("--public", help="Let everyone see it. Otherwise it is private.")] = False,
) -> None:
    """Upload a bundle to the Hub, with a model card."""
    from ttc_tools.bundles import hub

    print_result(hub.push(locate(bundle), hub_id, public, lambda task: bool(task_named(task).suffix)))
