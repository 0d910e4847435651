"""Prints the program that each device runs, given the text of a function that JAX has lowered."""

import argparse
import sys
from pathlib import Path

from . import answer


def main() -> None:
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("file", type=Path)
    try:
        succeeded, text, fix = answer(parser.parse_args().file.read_text("utf-8-sig"))
    except (OSError, UnicodeError) as error:
        sys.exit(str(error))
    if not succeeded:
        sys.exit(f"{text}\nfix: {fix}" if fix else text)
    print(text)


main()
