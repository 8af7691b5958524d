"""Recompute the manuscript's headline results from the CSV tables in the parent directory.

Run `python recompute.py`. It needs pandas and scikit-learn, but not GBM Study. It prints each
result beside the reported one, and exits with status 1 if any differs.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import linregress
from sklearn.metrics import accuracy_score, cohen_kappa_score, matthews_corrcoef
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.svm import SVC

DIRECTORY = Path(__file__).resolve().parents[1]
DEFAULT_FEATURES = "min_nm max_nm median_nm mean_nm sd_nm"  # where svm.csv lists none
COVARIATES = {
    "none": [],
    "age, sex and preparation": ["age_years", "sex", "preparation"],
    "age, sex, preparation and class": ["age_years", "sex", "preparation", "gbm_class"],
}
Results = Iterator[tuple[str, pd.Series, dict[str, float]]]  # a title, the reported row, recomputed columns


def read_table(name: str) -> pd.DataFrame:
    path, types = DIRECTORY / f"{name}.csv", dict.fromkeys(["patient_id", "site", "reference_site"], str)
    return (
        pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
        if path.exists()
        else pd.DataFrame()
    )


def compute_agreement(automatic: pd.Series, manual: pd.Series) -> dict[str, float]:
    difference, count = automatic - manual, len(manual)
    bias, sd = difference.mean(), difference.std()
    # The mean squares of a two-way ANOVA with two readers.
    subjects, readers, error = (automatic + manual).var() / 2, count * bias**2 / 2, sd**2 / 2
    results = {
        "pairs": count,
        "bias_nm": bias,
        "lower_limit_nm": bias - 1.96 * sd,
        "upper_limit_nm": bias + 1.96 * sd,
    }
    if automatic.nunique() > 1 and manual.nunique() > 1:
        line = linregress(automatic, manual)
        results |= {"slope": line.slope, "intercept_nm": line.intercept, "r_squared": line.rvalue**2}
        results["icc"] = (subjects - error) / (subjects + error + 2 * (readers - error) / count)
    return results


def recompute_agreement() -> Results:
    every_patient = "automatic and manual, every patient"
    for _, row in read_table("agreement").iterrows():
        if (row["comparison"], row["grouping"]) == (every_patient, "all"):
            pairs = read_table("pairs")
            yield (
                "Filtered median against manual",
                row,
                compute_agreement(pairs["automatic_nm"], pairs["manual_nm"]),
            )
    for _, row in read_table("estimator_agreement").iterrows():
        if row["comparison"] == every_patient:
            column = f"automatic_{row['estimator']}_nm"
            pairs = read_table("estimator_pairs").dropna(subset=column)
            yield (
                f"Estimator {row['estimator']} against manual",
                row,
                compute_agreement(pairs[column], pairs["manual_nm"]),
            )
    for _, row in read_table("class_agreement").head(1).iterrows():
        automatic, manual = read_table("class_pairs")[["automatic_class", "manual_class"]].to_numpy().T
        kappa = {"kappa": cohen_kappa_score(automatic, manual)} if len({*automatic, *manual}) > 1 else {}
        yield (
            "Automatic against manual class",
            row,
            {"concordant_share": np.mean(automatic == manual)} | kappa,
        )


def recompute_classification() -> Results:
    for _, row in read_table("classification").iterrows():
        if (row["evaluation"], row["grouping"]) == ("SVM, cross-validated", "all"):
            cohort = read_table("svm_predictions").query("not external")
            features = read_table("svm").iloc[0].get("features", DEFAULT_FEATURES).split()
            truth, model = cohort["gbm_class"].to_numpy(), make_pipeline(RobustScaler(), SVC())
            predicted = cross_val_predict(
                model, cohort[features], truth, groups=cohort["fold"], cv=LeaveOneGroupOut()
            )
            scores = {
                "accuracy": accuracy_score(truth, predicted),
                "mcc": matthews_corrcoef(truth, predicted),
            }
            yield "SVM, fitted again on the exported folds", row, {"biopsies": len(cohort)} | scores


def recompute_site_differences() -> Results:
    biopsies, differences = read_table("patients"), read_table("site_differences")
    for _, row in differences.iterrows():
        covariates = COVARIATES[row["adjustment"]]
        if pd.isna(row["difference_nm"]) or (covariates and biopsies["age_years"].max() == 90):
            continue  # no estimate, or one from ages that the export has capped at 90
        in_model = differences[
            (differences["adjustment"] == row["adjustment"]) & (differences["patients"] >= 5)
        ]
        rows = biopsies[biopsies["site"].isin([row["reference_site"], *in_model["site"]])]
        rows = rows[["patient_id", "median_nm", "site", *covariates]].dropna().set_index("patient_id")
        means = pd.get_dummies(rows).astype(float).groupby("patient_id").mean()
        outcome = means.pop("median_nm")
        coefficients = pd.Series(np.linalg.lstsq(means, outcome, rcond=1e-10)[0], means.columns)
        difference = coefficients[f"site_{row['site']}"] - coefficients[f"site_{row['reference_site']}"]
        yield (
            f"{row['site']} minus {row['reference_site']}, adjusted for: {row['adjustment']}",
            row,
            {"difference_nm": difference},
        )


def main() -> int:
    lines, mismatch_count = [], 0
    for title, reported, results in (
        *recompute_agreement(),
        *recompute_classification(),
        *recompute_site_differences(),
    ):
        lines.append(f"\n{title}\n{'':18}{'recomputed':>12}{'reported':>12}")
        for name, value in results.items():
            is_equal = np.isclose(value, reported[name], atol=1e-5)
            mismatch_count += not is_equal
            lines.append(f"{name:18}{value:12.4f}{reported[name]:12.4f}{'' if is_equal else '  DIFFERS'}")
    lines.append(f"\nResults that differ from the reported ones: {mismatch_count}.")
    lines += read_table("study").get("caution", pd.Series()).dropna().tolist()
    sys.stdout.write("\n".join(lines) + "\n")
    return int(mismatch_count > 0)


if __name__ == "__main__":
    sys.exit(main())
