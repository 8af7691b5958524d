"""De-identifying the clinical variables of an export."""

import re

import pandas as pd

from gbmcore.study.results.tables import Tables

MAX_EXACT_AGE_YEARS = 89  # by HIPAA's Safe Harbor rule
# No list of rules recognises every name, so a label is kept only if it matches this allowlist.
_STANDARD_LABEL = re.compile(
    r"yes|no|true|false|(un)?checked|positive|negative|present|absent|none|other|unknown|(ab)?normal|trace"
    r"|minimal|mild|moderate|severe|low|high|focal|diffuse|segmental|global|never|former|current|complete"
    r"|partial|microscopic|macroscopic|(sub|non-?)?nephrotic|alive|dead|[0-4]?\+{1,4}|-"
    r"|((stage|class|grade|type|ckd) ?)?([a-z]?\d{1,2}[ab]?|i{1,3}|iv|vi?)",
    re.IGNORECASE,
)


def deidentify_clinical_tables(tables: Tables) -> Tables:
    """Remove dates and code category labels in every table that has a column `variable`.

    Rows whose `kind` is "date" and the column `date` are dropped. If a variable has a label that is not a
    standard term, each of its labels in `category` becomes "Category n", the same in every table.
    """
    codes = _build_category_codes(tables["clinical_values"]) if "clinical_values" in tables else {}
    coded = dict(tables)
    for name, table in tables.items():
        if "variable" not in table:
            continue
        if "kind" in table:
            table = table[table["kind"] != "date"].reset_index(drop=True)
        if "category" in table:
            keys = zip(table["variable"], table["category"], strict=True)
            table = table.assign(category=pd.array([codes.get(key, key[1]) for key in keys], "str"))
        if "censoring" in table:
            table = _cap_ages(table)
        coded[name] = table.drop(columns="date", errors="ignore")
    return coded


def _cap_ages(values: pd.DataFrame) -> pd.DataFrame:
    """Censor the values over MAX_EXACT_AGE_YEARS of each variable that is named as an age."""
    is_age = values["variable"].str.contains(r"(?<![a-z])age(?![a-z])", case=False)
    is_in_years = values["unit"].fillna("y").str.match("y", case=False)
    is_capped = is_age & is_in_years & (values["number"] > MAX_EXACT_AGE_YEARS)
    return values.assign(
        number=values["number"].mask(is_capped, MAX_EXACT_AGE_YEARS),
        censoring=values["censoring"].mask(is_capped, ">"),
    )


def _build_category_codes(values: pd.DataFrame) -> dict[tuple[str, str], str]:
    codes = {}
    for variable, labels in values.dropna(subset="category").groupby("variable")["category"]:
        if not all(map(_STANDARD_LABEL.fullmatch, labels.unique())):
            for number, label in enumerate(labels.unique(), 1):
                codes[str(variable), label] = f"Category {number}"
    return codes
