"""The data dictionary of an export. The definitions are in dictionary.toml."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files

import pandas as pd

from gbmcore.statistics.estimates import get_estimate_columns

_UNITS = {"nm_per_px": "nm/px", "_nm": "nm", "_px": "px", "_years": "years"}


def build_data_dictionary(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each of `tables`, followed by a row for each of its columns."""
    definitions = tomllib.loads(files(__package__).joinpath("dictionary.toml").read_text(encoding="utf-8"))
    meanings = definitions["meanings"]
    for name in list(meanings):
        _, low, high = get_estimate_columns(name)
        for column, end in ((low, "Lower"), (high, "Upper")):
            meanings[column] = f"{end} end of the 95% interval, by patient, of {name.split('.')[-1]}."
    rows: list[tuple[str, str | None, str | None, str | None]] = []
    for name, table in tables.items():
        rows.append((name, None, None, definitions["tables"].get(name)))
        for column in table.columns:
            unit = next((unit for suffix, unit in _UNITS.items() if column.endswith(suffix)), None)
            # An analysis frozen by an older release may hold a column that has since gone.
            rows.append((name, column, unit, meanings.get(f"{name}.{column}", meanings.get(column))))
    return pd.DataFrame(rows, columns=["table", "column", "unit", "meaning"])
