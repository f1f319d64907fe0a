"""`lint-imports` orders the packages. This looks inside them too."""

import ast
from graphlib import TopologicalSorter

from tests.helpers import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "fastgmm").rglob("*.py")
}


def imported_by(module):
    """Yield what a module imports anywhere: at its top, in functions, or for type checkers."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield name if name in MODULES else node.module


def test_no_modules_import_each_other_in_a_cycle():
    # The root imports nothing when it runs: it only spells out its lazy names for type checkers.
    modules = MODULES.keys() - {"fastgmm"}
    graph = {module: modules.intersection(imported_by(module)) for module in modules}
    order = list(TopologicalSorter(graph).static_order())  # a CycleError names the modules
    assert order.index("fastgmm.data.scanned") < order.index("fastgmm.data.opening")  # a lazy one
