"""Who may import what."""

import ast
import importlib
from graphlib import TopologicalSorter

import numpy as np
import pytest

import rollreg as rr
from tests.helpers import ROOT, python

# The parts of the core. Each imports only those before it.
LAYERS = [
    "errors",
    "spec",
    "support",
    "roles",
    "sources",
    "kernels",
    "codecs",
    "transforms",
    "columns",
    "steps",
    "samples",
    "loading",
    "pipeline",
    "dataset",
    "formats",
    "recording",
    "conversion",
    "inspection",
    "api",
    "__init__",
    "gym",
    "cli",
    "testing",
    "__main__",
]
PUBLIC = ["", ".cli", ".codecs", ".columns", ".kernels", ".support", ".testing", ".transforms"]
HEAVY = {
    "ml_dtypes",
    "numba",
    "torch",
    "tensorflow",
    "pyarrow",
    "av",
    "h5py",
    "zarr",
    "rosbags",
    "fsspec",
    "pytest",
    "distributed",
}


def trees(folder, root):
    """Each module's syntax tree, by a name such as `rollreg.cli.__init__`."""
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): ast.parse(path.read_text())
        for path in sorted(folder.rglob("*.py"))
    }


CORE, PLUGINS = trees(ROOT / "rollreg", ROOT), trees(ROOT / "plugins", ROOT / "plugins")
PACKAGES = {name.partition(".")[0] for name in PLUGINS}


def imports(node, typing=True):
    """The dotted names that are imported anywhere, perhaps leaving out those only for typing."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    elif typing or not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, typing)


def is_public(name):
    """Whether each step of a dotted name is in `__all__`, as far as it goes through modules."""
    if name.startswith("rollreg.formats."):  # A package, though `rollreg.formats` is a function.
        return False
    place, *steps = name.split(".")
    for step in steps:
        module, inner = importlib.import_module(place), f"{place}.{step}"
        if inner.removeprefix("rollreg") not in PUBLIC:
            return step in module.__all__ or inner in (
                "rollreg.kernels.reference",
                "rollreg.__version__",
            )
        place = inner
    return True


def trespasses(package, tree):
    """The private names of the core, and the other plugins, that a plugin's module uses."""
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    dotted = [ast.unparse(node) for node in attributes]
    used = [*imports(tree), *(f"rollreg{text[2:]}" for text in dotted if text.startswith("rr."))]
    used = [name for name in used if name.replace(".", "_").isidentifier()]
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    return [
        *(name for name in used if name.split(".")[0] in PACKAGES - {package}),
        *(name for name in used if name.split(".")[0] == "rollreg" and not is_public(name)),
        *(ast.unparse(node) for node in attributes if node.attr in PRIVATE_MEMBERS - own),
    ]


def private_members():
    for tree in CORE.values():
        for node in ast.walk(tree):
            name = getattr(node, "attr", None) or getattr(node, "name", None) or ""
            if name[:1] == "_" and name[:2] != "__" and name not in ("_replace", "_asdict"):
                yield name


PRIVATE_MEMBERS = set(private_members())


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_a_plugin_uses_only_public_names_and_no_other_plugin(package):
    own = {name: tree for name, tree in PLUGINS.items() if name.startswith(f"{package}.")}
    assert [(name, used) for name in own for used in trespasses(package, own[name])] == []


@pytest.mark.parametrize(
    "code",
    [
        "import rollreg_calvin",
        "def f():\n from rollreg_calvin.index import Index",
        "import rollreg.formats.registry",
        "from rollreg import api",
        "from rollreg.dataset.dataset import Dataset",
        "from rollreg.columns import plan",
        "rr.sources.cache.cache_folder()",
        "dataset._view",
    ],
)
def test_a_trespass_is_noticed(code):
    assert trespasses("rollreg_pong", ast.parse(code))


def test_the_core_imports_no_plugin():
    imported = {name.partition(".")[0] for tree in CORE.values() for name in imports(tree)}
    assert "numpy" in imported
    assert not imported & PACKAGES


def private_names_defined(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            yield getattr(node, "attr", None) or getattr(node, "id", "")


def foreign_private_names(trees):
    """The uses, in one package's modules, of private names that only other packages define."""
    own = {name for tree in trees for name in private_names_defined(tree)}
    for tree in trees:
        imported = [name.rpartition(".")[2] for name in imports(tree) if name.startswith("rollreg")]
        attributes = [node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        yield from sorted({*imported, *attributes} & (CORE_PRIVATE - own))


CORE_PRIVATE = {
    name
    for tree in CORE.values()
    for name in private_names_defined(tree)
    if name[:1] == "_" and name[:2] != "__" and name != "_"
}


@pytest.mark.parametrize("layer", LAYERS)
def test_no_package_of_the_core_uses_anothers_private_names(layer):
    own = [tree for name, tree in CORE.items() if name.split(".")[1] == layer]
    assert own
    assert list(foreign_private_names(own)) == []


@pytest.mark.parametrize(
    "code", ["dataset._view.table", "from rollreg.columns.mapped import _Mapped"]
)
def test_a_reach_into_another_package_is_noticed(code):
    assert list(foreign_private_names([ast.parse(code)]))


def test_the_loader_knows_only_the_protocol_of_samples():
    used = {
        name.rpartition(".")[0]
        for module, tree in CORE.items()
        for name in imports(tree)
        if module.startswith("rollreg.loading.")
    }
    above_storage = ("rollreg.steps", "rollreg.samples", "rollreg.dataset")
    assert {name for name in used if name.startswith(above_storage)} == {"rollreg.samples.base"}


def test_nothing_is_passed_by_a_threads_name_or_a_context_variable():
    sources = "".join(ast.unparse(tree) for tree in (*CORE.values(), *PLUGINS.values()))
    assert "ContextVar" not in sources
    assert "current_thread().name" not in sources


def core_graph():
    def module_of(name):
        return next((m for m in (name, f"{name}.__init__") if m in CORE), None) or module_of(
            name.rpartition(".")[0]
        )

    return {
        module: {module_of(n) for n in imports(tree, False) if n.partition(".")[0] == "rollreg"}
        for module, tree in CORE.items()
    }


def test_the_cores_imports_run_one_way():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    graph = core_graph()
    assert [(a, b) for a in graph for b in sorted(graph[a]) if layer(b) > layer(a)] == []
    TopologicalSorter(graph).prepare()  # Raises for a cycle within a layer.


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        "import rollreg; assert len(rollreg.formats()) >= int(sys.argv[1])",
        "from rollreg.cli.main import main; main(['formats'], standalone_mode=False)",
        "from rollreg.cli.main import main; main(['--help'], standalone_mode=False)",
    ],
)
def test_listing_the_formats_imports_nothing_heavy(code):
    loaded = python(f"import sys; {code}; print(*sys.modules)", len(rr.formats())).splitlines()[-1]
    assert set(loaded.split()) >= PACKAGES
    assert not HEAVY & set(loaded.split())


@pytest.mark.slow
@pytest.mark.parametrize("format", ["npz", "packed", "rlds", "lerobot"])
def test_a_process_that_has_not_met_bfloat16_reads_it(tmp_path, format):
    values = np.array([[1.5, -2], [3, 4]]).astype("bfloat16")
    options = {"fps": 10} if format == "lerobot" else {}
    rr.convert(rr.from_episodes([{"x": values}]), tmp_path / "out", format, **options)
    code = "import sys, rollreg as rr; x = rr.open(sys.argv[1])[0]['x']; print(x.dtype, x.tolist())"
    assert python(code, tmp_path / "out") == "bfloat16 [1.5, -2.0]\n"
