"""The package is in layers, and each imports only from those before it."""

import ast
from pathlib import Path

import pytest

import ttc_tools

PACKAGE = Path(ttc_tools.__file__).parent
# The parts that share a line do not import each other.
LAYERS = [
    "errors digests",
    "atomic",
    "images bundles",
    "runtime",
    "ops",
    "transport",
    "planes",
    "training",
    "tasks",
    "export",
    "model",
    "trainer batch",
    "evaluation",
    "cli napari",
    "__init__ __main__",
]
RANKS = {part: rank for rank, line in enumerate(LAYERS) for part in line.split()}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("part", [path.stem for path in sorted(PACKAGE.iterdir()) if path.stem in RANKS])
def test_a_part_imports_only_from_earlier_layers(part):
    for path in [*PACKAGE.glob(f"{part}/**/*.py"), *PACKAGE.glob(f"{part}.py")]:
        for package, *names in imports_of(path):
            if package == "ttc_tools" and names and names[0] in RANKS.keys() - {part}:
                assert RANKS[names[0]] < RANKS[part], f"{path} imports {names[0]}"
            assert package != "torch" or RANKS[part] > RANKS["images"], f"{path} imports torch"


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == RANKS.keys()


@pytest.mark.parametrize("task", ["denoise", "translate", "generate"])
def test_a_task_knows_no_other(task):
    others = {"denoise", "translate", "generate"} - {task}
    for path in PACKAGE.glob(f"tasks/{task}/**/*.py"):
        assert not [name for name in imports_of(path) if name[:2] == ["ttc_tools", "tasks"] and name[2] in others]
