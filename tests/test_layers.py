"""Test that imports are layered and acyclic, including local and `TYPE_CHECKING` imports."""

import ast
import re
from collections import Counter
from importlib.resources import files
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
import pytest

LAYERS = ["model", "plugins", "pipeline", "stages"]
SOURCE_ROOT = Path(str(files("rulemill.model"))).parent
MODEL_LAYERS = [
    "core",
    "metadata",
    "statistics",
    "data",
    "io",
    "rules",
    "evaluation",
    "syntax",
    "reporting",
    "tree",
    "serialization",
    "audit",
    "rule_set",
]
# The exceptions: `RuleSet.load` finds a transform's plugin, and `RuleSet.parse` runs `load`.
ALLOWED_UPWARD_IMPORTS = [
    ("rulemill.model.rule_set", f"rulemill.pipeline.{to}") for to in ("binding", "user_rules")
]


def get_package(path):
    return ".".join(["rulemill", *path.relative_to(SOURCE_ROOT).parent.parts])


def list_imports(path, package):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "import_module":
            argument = node.args[0]
            if isinstance(argument, ast.Constant):
                yield resolve_name(argument.value, package)


def build_import_graph(directories):
    """Return a graph with an edge from each module to each module that it imports from.

    `directories` maps each package name to its directory.
    """
    imported = {}
    for name, directory in directories.items():
        for path in directory.rglob("*.py"):
            package = ".".join([name, *path.relative_to(directory).parent.parts])
            module = package if path.stem == "__init__" else f"{package}.{path.stem}"
            imported[module] = list(list_imports(path, package))
    return nx.DiGraph(
        (module, source)
        for module, names in imported.items()
        for name in names
        if (source := name if name in imported else name.rpartition(".")[0]) in imported
    )


def find_cycles(graph):
    return [sorted(group) for group in nx.strongly_connected_components(graph) if len(group) > 1]


@pytest.fixture(scope="module")
def graph():
    packages = [f"rulemill.{layer}" for layer in LAYERS]
    module_graph = build_import_graph({name: Path(str(files(name))) for name in packages})
    module_graph.remove_edges_from(ALLOWED_UPWARD_IMPORTS)
    return module_graph


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_no_higher_layer(graph, layer):
    imported_layers = {
        target.split(".")[1] for module, target in graph.edges if module.split(".")[1] == layer
    }
    assert layer in imported_layers
    assert imported_layers <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_import_graph_is_acyclic(graph):
    assert find_cycles(graph) == []


@pytest.mark.parametrize(
    "closing",
    [
        "from ..a import x",
        "from .. import a",
        "import top.a",
        "import_module('top.a')",
        "def late():\n    from top.a import x",
        "if TYPE_CHECKING:\n    from ..a import x",
    ],
)
def test_cycle_is_detected_for_every_import_syntax(tmp_path, closing):
    (tmp_path / "sub").mkdir()
    (tmp_path / "a.py").write_text("from .sub import y")
    (tmp_path / "sub/__init__.py").write_text("from .b import y")
    (tmp_path / "sub/b.py").write_text("import os")
    assert find_cycles(build_import_graph({"top": tmp_path})) == []
    (tmp_path / "sub/b.py").write_text(closing)
    assert find_cycles(build_import_graph({"top": tmp_path})) == [["top.a", "top.sub", "top.sub.b"]]


def test_model_packages_import_only_from_earlier_packages(graph):
    modules = [module for module in graph if module.startswith("rulemill.model.")]
    ranks = {module: MODEL_LAYERS.index(module.split(".")[2]) for module in modules}
    assert set(ranks.values()) == set(range(len(MODEL_LAYERS)))
    upward = [edge for edge in graph.subgraph(modules).edges if ranks[edge[0]] < ranks[edge[1]]]
    assert upward == []


def test_public_class_names_are_unique():
    paths = [
        path for layer in LAYERS for path in Path(str(files(f"rulemill.{layer}"))).rglob("*.py")
    ]
    nodes = (node for path in paths for node in ast.parse(path.read_bytes()).body)
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert counts["RuleSet"] == 1
    assert [name for name, count in counts.items() if count > 1 and name[0] != "_"] == []


def test_no_module_imports_a_test_module():
    paths = list(Path(__file__).parent.rglob("*.py"))
    test_modules = {path.stem for path in paths if path.stem.startswith("test_")} | {"conftest"}
    assert "test_layers" in test_modules
    imports = [(path.name, name) for path in paths for name in list_imports(path, "tests")]
    assert [(path, name) for path, name in imports if test_modules & set(name.split("."))] == []


def test_only_process_entry_points_import_the_garbage_collector():
    importers = {
        path.relative_to(SOURCE_ROOT).as_posix()
        for layer in LAYERS
        for path in (SOURCE_ROOT / layer).rglob("*.py")
        if any(name.partition(".")[0] == "gc" for name in list_imports(path, get_package(path)))
    }
    # The second tunes only its own worker processes, under `__main__`.
    assert importers == {"pipeline/commands/process.py", "model/core/precompilation.py"}


def test_few_files_test_for_a_task_or_a_form():
    """Other files call a method of `rules.task` or `rules.form`."""
    pattern = (
        r"\bis_amount\b|\.form(_name)? (==|!=|in) |\.task\.name (==|!=|in) [\"(]"
        r"|isinstance\([^()]*(Regression|Classification|AdditiveForm|FirstMatch)"
    )
    paths = {
        path.relative_to(SOURCE_ROOT).as_posix()
        for layer in LAYERS
        for path in (SOURCE_ROOT / layer).rglob("*.py")
        if re.search(pattern, path.read_text(encoding="utf-8"))
    }
    assert paths == {
        "model/data/column.py",
        "model/metadata/evaluation.py",
        "model/syntax/parser/directives.py",
        "model/syntax/parser/resolver.py",
        "plugins/splits.py",
        "stages/condense/stage.py",
        "stages/consistency_substitute.py",
        "stages/export/plots/choice.py",
        "stages/load/target.py",
        "stages/points/stage.py",
        "stages/prune_by_error.py",
        "stages/shared/tree/targets.py",
    }
