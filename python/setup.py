"""Generates the Protobuf code before a build. A source distribution has it already."""

import runpy
from pathlib import Path

from setuptools import setup

here = Path(__file__).resolve().parent
if (here.parent / "proto").is_dir():
    runpy.run_path(str(here / "generate_protos.py"), run_name="__main__")
setup()
