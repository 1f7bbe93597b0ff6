"""The source stays readable: simple functions, small folders, and a sentence on what each part is."""

import ast
from collections import Counter
from pathlib import Path

from radon.visitors import ComplexityVisitor

PROJECT = Path(__file__).parent.parent
PACKAGES = ["cli", "consumers", "producers", "runtime", "schemas"]
MODULES = {
    path.relative_to(PROJECT): ast.parse(path.read_text())
    for package in PACKAGES
    for path in (PROJECT / package).rglob("*.py")
}
BILLING_RULES = [
    Path("consumers/jobledger_consumers/ledger"),
    Path("producers/jobledger_producers/htcondor/jobs"),
    Path("producers/jobledger_producers/openpbs/jobs"),
]


def functions_above(limit, paths):
    """By radon's count, which includes `and` and `or`. A nested function is counted by itself."""
    assert paths
    functions = [(path, node) for path in paths for node in ast.walk(MODULES[path]) if type(node) is ast.FunctionDef]
    measured = [(path, ComplexityVisitor.from_ast(node).functions[0]) for path, node in functions]
    return {f"{path}: {each.name}": each.complexity for path, each in measured if each.complexity > limit}


def test_no_function_is_above_complexity_20():
    assert functions_above(20, MODULES) == {}


def test_no_billing_rule_is_above_complexity_12():
    for folder in BILLING_RULES:
        assert functions_above(12, [path for path in MODULES if path.is_relative_to(folder)]) == {}


def test_no_folder_but_commands_has_more_than_15_modules():
    sizes = Counter(path.parent for path in MODULES if path.parent.name != "commands")
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_every_module_and_class_says_what_it_is():
    undescribed = [
        f"{path}: {getattr(node, 'name', 'the module')}"
        for path, module in MODULES.items()
        for node in ast.walk(module)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert undescribed == []
