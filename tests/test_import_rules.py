"""The rules for the package's structure that import-linter cannot express. The others are in .importlinter."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import cracksys
from cracksys.settings import Architecture

PACKAGE_DIRECTORY = Path(cracksys.__file__).parent
ARCHITECTURE_NAMES = get_args(Architecture)
# Private API of Ray whose path has no leading underscore.
PRIVATE_RAY_NAMES = {"experimental", "internal_kv", "dashboard"}


def find_modules(is_match, directory=PACKAGE_DIRECTORY):
    """Return the relative paths of the modules in `directory` that have a syntax node for which `is_match` is true."""
    return {
        path.relative_to(directory).as_posix()
        for path in directory.rglob("*.py")
        if any(map(is_match, ast.walk(ast.parse(path.read_text()))))
    }


def get_dotted_names(node):
    """Return the dotted names that the syntax `node` imports or accesses."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module_name, names=aliases):
            return [f"{module_name}.{alias.name}" for alias in aliases]
        case ast.Attribute():
            return [ast.unparse(node)]
    return []


def uses_private_ray_api(node):
    for dotted_name in get_dotted_names(node):
        root_name, *parts = dotted_name.split(".")
        has_private_part = any(part.startswith("_") and not part.endswith("__") for part in parts)
        if root_name == "ray" and (has_private_part or PRIVATE_RAY_NAMES.intersection(parts)):
            return True
    return False


def uses_benchmark_code(node):
    return any(dotted_name.partition(".")[0] == "bench" for dotted_name in get_dotted_names(node))


def compares_architecture_name(node):
    """Return whether `node` is a comparison or a `case` pattern that contains an architecture's name."""
    return isinstance(node, ast.Compare | ast.MatchValue) and any(
        isinstance(child, ast.Constant) and child.value in ARCHITECTURE_NAMES for child in ast.walk(node)
    )


def test_only_ray_patches_uses_private_ray_api():
    assert find_modules(uses_private_ray_api) == {"cluster/ray_patches.py"}


def test_no_test_imports_benchmark_code():
    """import-linter skips the test directories, because they have no __init__.py."""
    assert find_modules(uses_benchmark_code, Path(__file__).parent) == set()


def test_only_dispatching_modules_compare_architecture_names():
    dispatching_modules = {"models/weights.py", "inference/predictor.py", "training/plan.py"}
    assert find_modules(compares_architecture_name) <= dispatching_modules


@pytest.mark.parametrize("source", ['arch == "fast"', 'arch in ("paper", "cifar")', 'match arch:\n case "fast": pass'])
def test_compares_architecture_name_detects_comparison(source):
    assert any(map(compares_architecture_name, ast.walk(ast.parse(source))))
