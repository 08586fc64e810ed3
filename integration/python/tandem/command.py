"""The `tandem` program, which the wheel holds."""

import os
import sys
from pathlib import Path

PROGRAM = Path(__file__).parent / "bin/tandem"


def main() -> None:
    os.execv(PROGRAM, [str(PROGRAM), *sys.argv[1:]])
