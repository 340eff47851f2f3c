"""Builds the extension modules. Everything else about the package is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# No -march or -ffast-math: the kernels choose their instruction set at run time and rely on NaN.
FLAGS = ["-std=c11", "-O3", "-g0", "-fno-math-errno", "-ffp-contract=fast", "-Wall", "-Wextra"]
# Unlike CFLAGS, these come last, so they can overrule the others.
LAST = ["-pthread", *os.environ.get("CSAEM_FLAGS", "").split()]


class SideBySide(build_ext):
    """Compiles an extension's files at once: the kernels take long, for each instruction set."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_each(sources, **options):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda path: compile_files([path], **options)[0], sources))

        self.compiler.compile = compile_each
        super().build_extensions()


def extension(name: str, *sources: str) -> Extension:
    return Extension(
        name,
        [f"{name.replace('.', '/')}.pyx", *sources],
        include_dirs=["src_c"],
        depends=sorted(glob("src_c/**/*.h", recursive=True))
        if sources
        else glob("src_c/runtime/*.h"),
        extra_compile_args=[*FLAGS, *LAST],
        extra_link_args=LAST,
    )


EXTENSIONS = [extension("csaem.runtime.native", *sorted(glob("src_c/**/*.c", recursive=True)))]
EXTENSIONS += [extension(f"csaem.engine.{name}") for name in ("engine", "radii", "sweeps")]
setup(
    cmdclass={"build_ext": SideBySide},
    ext_modules=cythonize(
        EXTENSIONS,
        build_dir="build",
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False},
    ),
)
