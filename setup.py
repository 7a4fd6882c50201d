"""Builds the native kernels; everything else is declared in pyproject.toml."""

from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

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
setup(
    ext_modules=cythonize(kernels, compiler_directives=directives),
    options={"build_ext": {"parallel": True}},
)
