"""Printing the results of a batch of files as they are computed."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from tqdm import tqdm

from gbmcore.cli.output import print_line

if TYPE_CHECKING:
    from gbmcore.batch.measure_file import FileResult
    from gbmcore.batch.runner import Batch
    from gbmcore.batch.slides import SlideResult


def print_results[Result: (FileResult, SlideResult)](
    batch: Batch[Result],
    json_fields: Sequence[str] | None,
    format_result: Callable[[Result], str],
    scale_hint: str,
) -> bool:
    """Print each result as it is computed, and return whether any status is not "ok"."""
    failed_count = reused_count = uncalibrated_count = 0
    refresh_interval_s = 0.2 if sys.stderr.isatty() else 10
    for result in tqdm(
        _redirect_library_output(batch),
        total=len(batch),
        unit="file",
        disable=len(batch) == 1,
        mininterval=refresh_interval_s,
    ):
        failed_count += result.status != "ok"
        reused_count += getattr(result, "reused", False)
        uncalibrated_count += result.status == "uncalibrated"
        print_line(
            json.dumps({name: getattr(result, name) for name in json_fields})
            if json_fields
            else format_result(result)
        )
    if len(batch) > 1 or reused_count:
        skipped = f"; skipped {reused_count} already done" if reused_count else ""
        print_line(f"{len(batch) - failed_count} of {len(batch)} ok{skipped}.", err=True)
    if uncalibrated_count and not json_fields:
        print_line(scale_hint, err=True)
    return bool(failed_count)


def _redirect_library_output[Result](batch: Batch[Result]) -> Iterator[Result]:
    """Yield the results, sending to standard error whatever a library prints while computing each."""
    results = iter(batch)
    while True:
        with redirect_stdout(sys.stderr):
            result = next(results, None)
        if result is None:
            return
        yield result
