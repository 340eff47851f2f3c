"""Imports point one way, in the order of docs/architecture.md."""

import ast

from studies import ROOT

LAYERS = """__version__ errors files options seeds progress core executors model data binding
impossible substeps storage results estimators fitting likelihood simulation filtering checking
conclusions diagnostics samplers ou bayes circular sampling loading plots cli __main__ __init__"""
FIT_METHODS = ROOT / "csaem" / "results" / "findings.py"  # which imports each when it is called


def test_no_module_imports_from_a_later_layer():
    rank = {name: k for k, name in enumerate(LAYERS.split())}
    for path in {*(ROOT / "csaem").rglob("*.py")} - {FIT_METHODS}:
        parts = path.relative_to(ROOT / "csaem").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                layer = (node.module or node.names[0].name).split(".")[0]
                assert rank[layer] < rank[parts[0]], f"{path} imports {layer}"
