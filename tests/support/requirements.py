"""Resolve the requirements in pyproject.toml to the distributions that are installed."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT_DIRECTORY = Path(__file__).parents[2]
PROJECT_TABLE = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
BASE_REQUIREMENTS = PROJECT_TABLE["dependencies"]
EXTRA_REQUIREMENTS = PROJECT_TABLE["optional-dependencies"]


def resolve_distributions(requirement_lines):
    """Return the installed distributions that `requirement_lines` need, directly or not, by canonical name."""
    distributions = {}
    visited = set()

    def visit_requirements(lines, parent_extra):
        for requirement in map(Requirement, lines):
            if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
                continue
            name = canonicalize_name(requirement.name)
            for extra in ("", *requirement.extras):
                if (name, extra) not in visited:
                    visited.add((name, extra))
                    distributions[name] = metadata.distribution(name)
                    visit_requirements(distributions[name].requires or (), extra)

    visit_requirements(requirement_lines, "")
    return distributions
