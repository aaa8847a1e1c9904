"""The package's layers, and the size of each subpackage."""

import ast
from collections import Counter

from tests.support.paths import PACKAGE_DIRECTORY

# A layer may import from itself and from the layers after it. A module belongs to the layer with
# the longest matching prefix.
LAYERS = [
    ["cli"],
    [""],  # The package's exports, which come from every lower layer.
    ["api", "bambi", "datasets"],
    ["report"],
    ["plots"],
    ["planning"],
    ["storage"],
    ["results"],
    ["inference"],
    ["hierarchy"],
    ["model_config"],
    ["formula"],
    ["distributions.processes"],
    ["distributions.likelihoods"],
    ["distributions.core", "distributions"],
    ["approximate.emulator"],
    ["approximate.kde"],
    ["approximate"],
    ["ops"],
    ["kernels.jax"],
    [
        f"kernels.{x}"
        for x in ["circular", "spherical", "collapse", "two_stage", "spatial", "emulator"]
    ],
    ["kernels.program"],
    ["kernels.sampler"],
    ["kernels"],
    ["kernels.core"],
    ["data"],
    ["geometry"],
    ["utils"],
]
DEPTH_BY_PREFIX = {prefix: depth for depth, prefixes in enumerate(LAYERS) for prefix in prefixes}
MAX_MODULE_COUNT = 20
SOURCE_PATHS = sorted(PACKAGE_DIRECTORY.rglob("*.py"))


def list_imports(path):
    """Yield every dotted name that a file imports, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path.name} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def get_module_parts(path):
    return path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts


def get_depth(parts):
    prefixes = (".".join(parts[:length]) for length in range(len(parts), -1, -1))
    return next(DEPTH_BY_PREFIX[prefix] for prefix in prefixes if prefix in DEPTH_BY_PREFIX)


def test_every_subpackage_has_a_layer():
    names = {get_module_parts(path)[0] for path in SOURCE_PATHS} - {"__init__"}
    assert names <= DEPTH_BY_PREFIX.keys()


def test_no_module_imports_a_higher_layer():
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)} imports {name}"
        for path in SOURCE_PATHS
        for name in list_imports(path)
        if (parts := name.split("."))[0] == "pymc_cdm"
        and get_depth(parts[1:]) < get_depth(get_module_parts(path))
    ]
    assert violations == []


def test_layers_below_ops_import_neither_pymc_nor_pytensor():
    packages = {
        name.partition(".")[0]
        for path in SOURCE_PATHS
        if get_depth(get_module_parts(path)) > DEPTH_BY_PREFIX["ops"]
        for name in list_imports(path)
    }
    assert "numba" in packages
    assert not packages & {"pymc", "pytensor"}


def test_no_subpackage_exceeds_the_module_limit():
    module_counts = Counter(path.parent for path in SOURCE_PATHS)
    assert max(module_counts.values()) <= MAX_MODULE_COUNT, module_counts.most_common(1)
