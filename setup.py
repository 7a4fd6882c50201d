"""Builds the native kernels; everything else is declared in pyproject.toml."""

from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

kernels = [
    Extension(
        f"leanfeed._kernels.{source.stem}",
        [source.as_posix()],
        include_dirs=[numpy.get_include(), source.parent.as_posix()],
        depends=[header.as_posix() for header in source.parent.glob("*.h")],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        # Fused multiply-adds would make results differ between processors.
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off"],
    )
    for source in sorted(Path("src/leanfeed/_kernels").glob("*.pyx"))
]
directives = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
}


class BuildKernels(build_ext):
    """Runs Cython only for a build, so that pip needn't wait for it to read the requirements."""

    def run(self) -> None:
        translated = cythonize(self.extensions, compiler_directives=directives)
        for kernel, in_c in zip(self.extensions, translated, strict=True):
            kernel.sources = in_c.sources
        super().run()


setup(
    ext_modules=kernels,
    cmdclass={"build_ext": BuildKernels},
    options={"build_ext": {"parallel": True}},
)
