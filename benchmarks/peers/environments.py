"""The peers' virtual environments. There are three because their requirements conflict."""

import subprocess
import sys

from workloads import FOLDER

PIP_SECONDS = 900  # the resolver can backtrack for ever

# One pip command a line. torch comes first, or a peer would pull in the newest CUDA build.
# `--no-deps` leaves out the cloud SDKs, Spark and torchvision, which local reading doesn't use.
INSTALLS = {
    "torch": [
        "torch==2.13.0",
        "datasets==5.2.0 grain==0.2.19 pylance==15.0.0 numpy==2.4.6 pyarrow==27.0.0 psutil"
        " lightning-utilities boto3 requests tifffile obstore",
        "--no-deps litdata==0.2.76",
    ],
    "numpy1": [
        "torch==2.13.0",
        "numpy<2 pyarrow==14.0.2 pandas<2.3 filelock==3.16.1 setuptools<70 transformers<5 xxhash<4"
        " psutil Brotli python-snappy zstd tqdm catalogue pillow dill diskcache future pyzmq six",
        "--no-deps mosaicml-streaming==0.13.0 petastorm==0.13.1",
    ],
    "tensorflow": ["tensorflow-cpu==2.22.0 psutil"],
}


def python(name):
    """The interpreter of an environment, installed on first use. `None` is the running one."""
    if name is None:
        return sys.executable
    folder = FOLDER / "peers" / "environments" / name
    interpreter, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join(INSTALLS[name])
    if not receipt.exists() or receipt.read_text() != wanted:
        print(f"Installing the {name} environment", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [
            sys.executable,
            "-m",
            "pip",
            "--python",
            interpreter,
            "install",
            "-q",
            "--no-compile",
        ]
        for line in INSTALLS[name]:
            subprocess.run([*pip, *line.split()], check=True, timeout=PIP_SECONDS)
        receipt.write_text(wanted)
    return interpreter
