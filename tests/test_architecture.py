"""The import rules between packages and modules."""

import ast
import graphlib
import tomllib

import pytest

from tests.support import ROOT

# Each package, or module directly in `travelrec`, may import only those before it.
LAYERS = [
    "errors", "progress", "records", "options", "settings", "text", "tables", "list_result",
    "arrays", "arrow_tables", "consent", "files", "gazetteer", "stores", "data", "model", "lightgcn", "ranking",
    "training", "serving", "evaluation", "analytics", "home", "ingest", "workspace", "server", "api", "__init__",
    "dashboard", "cli", "__main__",
]  # fmt: skip
SHARED_MODULES = set(LAYERS[: LAYERS.index("arrays")])
INTERNAL_ATTRIBUTES = {"store", "directory", "model_service", "acquire_lock"}  # Of a Workspace.


def get_module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts if parts[0] == "travelrec" else ("travelrec", *parts)).removesuffix(".__init__")


def get_layer(module):
    return f"{module}.__init__".split(".")[1]


@pytest.fixture(scope="module")
def syntax_trees():
    paths = [path for directory in ("travelrec", "ingest", "dashboard") for path in (ROOT / directory).rglob("*.py")]
    return {get_module_name(path): ast.parse(path.read_text(encoding="utf-8")) for path in paths}


@pytest.fixture(scope="module")
def imports_by_module(syntax_trees):
    """The project's modules that each module imports, including imports in functions and for type checking."""

    def find_imports(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in syntax_trees else node.module for name in names)

    return {module: syntax_trees.keys() & set(find_imports(tree)) for module, tree in syntax_trees.items()}


def test_packages_import_only_lower_layers(imports_by_module):
    violations = [
        (module, imported)
        for module, imports in imports_by_module.items()
        for imported in imports
        if LAYERS.index(get_layer(imported)) > LAYERS.index(get_layer(module))
    ]
    assert violations == []


def test_modules_have_no_import_cycle(imports_by_module):
    assert len(list(graphlib.TopologicalSorter(imports_by_module).static_order())) == len(imports_by_module)


def test_interfaces_import_only_the_api(imports_by_module):
    api_modules = {"travelrec", "travelrec.ingest", "travelrec.workspace.base"}
    violations = [
        (module, imported)
        for module, imports in imports_by_module.items()
        for imported in imports - api_modules
        if get_layer(module) in ("cli", "server", "dashboard")
        and get_layer(imported) not in {*SHARED_MODULES, "cli", "server", "dashboard"}
    ]
    assert violations == []


def test_interfaces_use_no_internal_attributes(syntax_trees):
    violations = [
        (module, node.lineno)
        for module, tree in syntax_trees.items()
        if get_layer(module) in ("cli", "server", "dashboard")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self"
        if node.attr in INTERNAL_ATTRIBUTES or (node.attr.startswith("_") and not node.attr.startswith("__"))
    ]
    assert violations == []


def test_pyproject_lists_every_package(syntax_trees):
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    assert set(packages) == {module.rpartition(".")[0] for module in syntax_trees} - {""}
