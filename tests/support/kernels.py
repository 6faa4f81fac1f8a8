"""Generate model/core/kernels.json. Run this script after changing a kernel's signature."""

import json
import multiprocessing
import sys
from importlib.resources import files
from pathlib import Path

from numba.core import types
from numba.core.registry import CPUDispatcher

from rulemill.model.core.precompilation import MANIFEST
from rulemill.pipeline import run
from rulemill.pipeline.recipe.default import build_learning_steps

DATASETS = {
    "two classes": ("credit_g", "class", ("tree", "list", "falling", "points")),
    "many classes": ("penguins", "class", ("tree", "list")),
    "an amount": ("concrete", "amount", ("tree", "list", "falling", "points")),
}
WORKLOADS = [(form, target) for target, (*_, forms) in DATASETS.items() for form in forms]


def serialize_type(numba_type):
    if isinstance(numba_type, types.BaseTuple):
        tuple_class = getattr(numba_type, "instance_class", None)
        return [
            tuple_class and f"{tuple_class.__module__}:{tuple_class.__name__}",
            *map(serialize_type, numba_type.types),
        ]
    if isinstance(numba_type, types.Array):
        return f"{numba_type.dtype} {numba_type.ndim} {numba_type.layout}" + (
            "" if numba_type.mutable else " r"
        )
    return str(numba_type)


def run_workload(form, target):
    name, column, _ = DATASETS[target]
    load_options = {"path": str(files("rulemill.recipes") / f"data/{name}.csv"), "target": column}
    steps = build_learning_steps(load_options, {}, {}, form=form)
    run({"steps": [*steps, {"stage": "evaluate", "folds": 2}]})


def measure_loaded_kernels():
    """Return the cache file size for each (kernel, signature) that this process has called."""
    code_sizes = {}
    for module in [module for name, module in sys.modules.items() if name.startswith("rulemill.")]:
        for name, kernel in vars(module).items():
            if isinstance(kernel, CPUDispatcher) and kernel.py_func.__module__ == module.__name__:
                directory, stem = kernel.stats.cache_path, Path(module.__file__).stem
                for signature in kernel.signatures if directory else ():
                    sizes = [
                        file.stat().st_size for file in Path(directory).glob(f"{stem}.{name}-*")
                    ]
                    types_json = json.dumps(list(map(serialize_type, signature)))
                    code_sizes[f"{module.__name__}:{name}", types_json] = max(sizes)
    return code_sizes


def find_workload_kernels(form, target):
    run_workload(form, target)
    return measure_loaded_kernels()


if __name__ == "__main__":
    sizes, users = {}, {}
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for (form, target), fit_sizes in zip(
            WORKLOADS, pool.starmap(find_workload_kernels, WORKLOADS, 1), strict=True
        ):
            sizes |= fit_sizes
            for key in fit_sizes:
                users.setdefault(key, []).append(f"{form} of {target}")
    entries = (
        json.dumps({"kernel": key[0], "workloads": users[key], "types": json.loads(key[1])})
        for key in sorted(sizes, key=lambda key: (-sizes[key], key))
    )
    MANIFEST.write_text("[\n" + ",\n".join(entries) + "\n]\n")
