"""Printing to the terminal."""

import sys
from contextlib import nullcontext

from tqdm import tqdm


def print_line(line: str, *, err: bool = False) -> None:
    """Print `line` above the progress bar, escaping control codes and unencodable characters."""
    stream = sys.stderr if err else sys.stdout
    line = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
    line = line.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    with tqdm.external_write_mode(stream) if stream.isatty() else nullcontext():
        stream.write(line + "\n")
        stream.flush()
