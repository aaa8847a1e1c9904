"""Show that the sampler's tests detect a missing term: ./run python benchmarks/sampler_mutations.py

Each mutation is applied to a copy of the package, and must fail the joint-distribution test of the
updates that it lists. Mutations of different updates share a copy, because each copy compiles.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

PROJECT_DIRECTORY = Path(__file__).parents[1]
TEST = "tests/integration/accuracy/test_sampler_updates.py"
TEST_NAME = "test_update_preserves_the_joint_distribution"
GROUP_TRAJECTORIES = ["conditional trajectories", "joint trajectories"]


class Mutation(NamedTuple):
    description: str
    module: str
    original: str
    replacement: str
    updates: list[str]


COPIES = [
    [
        Mutation(
            "the Jacobian of the standardization",
            "group",
            "log_density = factorize_group(chain)",
            "log_density = 0 * factorize_group(chain)",
            GROUP_TRAJECTORIES,
        ),
        Mutation(
            "the proposal density of a jump",
            "jumps",
            "return log_density - _evaluate_mixture(",
            "return 0 * _evaluate_mixture(",
            ["subject jumps", "jumps without effects"],
        ),
        Mutation(
            "the proposal density of the centered coefficients",
            "centered",
            "log_ratio -= change[i] * (",
            "log_ratio -= 0 * (",
            ["centered coefficients"],
        ),
        Mutation(
            "the Jacobian from a variance to a centered SD",
            "centered",
            "counts[k] - 1)",
            "counts[k])",
            ["centered SDs"],
        ),
    ],
    [
        Mutation(
            "the Jacobian of an SD's softplus",
            "group",
            "log_density += math.log(sigmoid)",
            "pass",
            GROUP_TRAJECTORIES,
        ),
        Mutation(
            "the density of a subject's momentum",
            "subjects",
            "start -= compute_dot(momentum, momentum) / 2",
            "start -= len(momentum) / 2",
            ["subject trajectories"],
        ),
    ],
]


def find_failed_updates(mutations: list[Mutation]) -> set[str]:
    """Return the updates whose test finds a changed distribution after `mutations`."""
    with tempfile.TemporaryDirectory() as directory:
        for name in ("pymc_cdm", "tests"):
            shutil.copytree(PROJECT_DIRECTORY / name, Path(directory, name))
        for mutation in mutations:
            path = Path(directory, "pymc_cdm/kernels/sampler", f"{mutation.module}.py")
            source = path.read_text(encoding="utf-8")
            assert source.count(mutation.original) == 1, mutation
            path.write_text(source.replace(*mutation[2:4]), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "--tb=short", f"{TEST}::{TEST_NAME}"]
        environment = os.environ | {"PYTHONPATH": directory}
        output = subprocess.run(command, cwd=directory, env=environment, capture_output=True).stdout
    failures = re.findall(
        rf"_ {TEST_NAME}\[(.+?)\] _.*?\n    assert (.+?)\n", output.decode(), re.S
    )
    return {update for update, assertion in failures if "z_scores" in assertion}


def main() -> None:
    is_sensitive = True
    for mutations in COPIES:
        failed_updates = find_failed_updates(mutations)
        for mutation in mutations:
            is_detected = failed_updates >= set(mutation.updates)
            print(f"Without {mutation.description}: {'detected' if is_detected else 'MISSED'}")
            is_sensitive &= is_detected
    sys.exit(not is_sensitive)


if __name__ == "__main__":
    main()
