"""Builds the extension modules. Everything else about the package is in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# No -march or -ffast-math: the kernels choose their instruction set at run time and rely on NaN.
FLAGS = ["-std=c11", "-O3", "-g0", "-fno-math-errno", "-ffp-contract=fast", "-Wall", "-Wextra"]


def extension(name: str, *sources: str) -> Extension:
    return Extension(
        f"csaem.core.{name}",
        [f"csaem/core/{name}.pyx", *sources],
        include_dirs=["src_c"],
        depends=sorted(glob("src_c/*.h")),
        extra_compile_args=[*FLAGS, "-pthread"],
        extra_link_args=["-pthread"],
    )


setup(
    ext_modules=cythonize(
        [
            extension("native", *sorted(glob("src_c/*.c"))),
            *map(extension, ["engine", "radii", "sweeps"]),
        ],
        build_dir="build",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False},
    )
)
