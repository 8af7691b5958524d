"""Find the numbers of an exported manuscript that its CSV tables do not hold. It shares no product code."""

import re
from xml.etree import ElementTree

import docx
import numpy as np
import pandas as pd
from docx.table import Table

NUMBER = r"(?<![\w.])-?\d[\d,]*(?:\.\d+)?"
ESTIMATE = re.compile(
    rf"({NUMBER})(?: nm| years)? \((?:95% CI |interquartile range )?({NUMBER}) to ({NUMBER})\)"
)
# Labels, and constants of the method.
IGNORED = re.compile(
    r"(Figure|Table|Site|Category|Haas|Dische|al\.|GBM Study) \(?[\d.]+|95%|π/4|C = 1|n − 1|± 1 SD|1\.73 m²"
    r"|1\.48 median|1\.96 SD|1\.5 interquartile|2-fold|100 times|least (5|20) patients"
    r"|Scale bars, \d+|needs 5|<0\.001|>0\.99"
)
# The tables that a section, table or figure may quote, by the start of its title. The first match applies.
SOURCES = {
    "Patients and": ["counts", "images"],
    "Patients": ["thickness_groups", "characteristics"],
    "Characteristics": ["characteristics"],
    "Foot processes": ["characteristics", "counts"],
    "Flow": ["coverage", "counts"],
    "Measurement": ["images"],
    "Agreement": ["agreement", "estimator_agreement", "class_agreement"],
    "Automatic against": ["agreement"],
    "Classification": [
        "classification",
        "confusion",
        "svm",
        "svm_baselines",
        "site_classification",
        "thickness_groups",
        "counts",
    ],
    "Segmentation": ["rounds", "drawn_mask_scores", "verdict_agreement", "counts"],
    "Rounds": ["rounds", "svm_rounds"],
    "Sites": ["site_differences", "site_classification"],
    "Differences": ["site_differences"],
    "Thickness by site": ["counts"],
    "Thickness against": ["clinical_associations"],
    "Clinical": ["clinical_associations", "counts"],
    "Reference limits": ["derived_ranges"],
    "Limitations": ["coverage"],
    "Statistical": [],
}
# The column that the words before an estimate name.
COLUMNS_BY_LABEL = {
    "ICC": "icc",
    "R²": "r_squared",
    "MCC": "mcc",
    "an accuracy": "accuracy",
    "kappa": "kappa",
}
COLUMNS_BY_LABEL |= {
    "bias": "bias_nm",
    "Dice coefficient": "dice",
    "IoU": "iou",
    "upper limit": "upper_limit_nm",
}


def read_tables(directory):
    tables = {path.stem: pd.read_csv(path) for path in directory.glob("*.csv")}
    patients, study, halves = tables["patients"], tables["study"].iloc[0], tables["svm_halves"]
    measured = patients.dropna(subset="median_nm")
    counts = [len(patients), len(tables["images"]) + study["excluded_images"], len(tables["images"])]
    counts += [patients["patient_id"].nunique() + extra for extra in (0, study["withdrawn_patients"])]
    counts += [patients["site"].nunique(), study["withdrawn_patients"], study["training_patients"], 0]
    counts += [
        measured["patient_id"].nunique(),
        len(measured),
        measured["site"].count(),
        measured["images"].sum(),
    ]
    counts += [*measured["gbm_class"].value_counts(), len(tables["readings"]), len(tables["pairs"])]
    counts += [tables["pairs"]["patient_id"].nunique(), len(tables["rounds"])]
    counts += [tables[name].iloc[:, 0].nunique() for name in ("patch_acceptance", "clinical_associations")]
    counts += [*tables["biopsy_findings"].filter(like="proposal").sum()]
    counts += (
        [*halves.filter(["balanced_accuracy", "mcc"]).astype(float).apply(["mean", "std"]).to_numpy().flat]
        if len(halves)
        else []
    )
    return tables | {"counts": pd.DataFrame({"count": counts})}


def is_printed_as(values, texts):
    """Return whether some row of the array `values` rounds to `texts`."""
    tolerances = [0.5 * 10 ** -len(text.partition(".")[2]) + 1e-9 for text in texts]
    return (abs(values - [float(text.replace(",", "")) for text in texts]) <= tolerances).all(axis=1).any()


def iterate_estimate_columns(table):
    """Yield the names of each value, lower bound and upper bound of `table`."""
    for name in table:
        bounds = [re.sub(r"(_nm)?$", rf"_{end}\1", name, count=1) for end in ("low", "high")]
        if name.startswith("median"):
            bounds = [name.replace("median", f"{end}_quartile") for end in ("lower", "upper")]
        if set(bounds) <= set(table):
            yield name, *bounds


def find_unsupported_numbers(text, cells, estimates):
    """Return the estimates of `text` that are not in `estimates`, and its other numbers not in `cells`."""
    text, unsupported = IGNORED.sub("", text.replace("\n", " ").replace("95% CI", "")), []
    text = text.replace("−", "-").replace("( ", "(")
    for match in ESTIMATE.finditer(text):
        preceding = re.sub(r" (of|was)$", "", text[: match.start()].rstrip())
        column = next((name for label, name in COLUMNS_BY_LABEL.items() if preceding.endswith(label)), None)
        if not any(is_printed_as(rows, match.groups()) for name, rows in estimates if column in (None, name)):
            unsupported.append(match[0])
    for sign, number, percent in re.findall(rf"(x - )?({NUMBER})(%?)", ESTIMATE.sub("", text)):
        if not is_printed_as(cells[:, None] * (100 if percent else -1 if sign else 1), [number.rstrip(",")]):
            unsupported.append(number)
    return unsupported


def collect_values(tables):
    """Return every cell of `tables`, and the name and (value, lower, upper) rows of each estimate."""
    cells = np.concatenate([[], *(table.to_numpy(float).ravel() for table in tables)])
    return cells, [
        (names[0], table[list(names)].to_numpy(float))
        for table in tables
        for names in iterate_estimate_columns(table)
    ]


def iterate_passages(directory):
    """Yield (title, text) for each paragraph and table row of the document, and each label of a figure."""
    title, figure_titles = None, {}
    for block in docx.Document(directory / "manuscript" / "manuscript.docx").iter_inner_content():
        if isinstance(block, Table):
            yield from ((title, " | ".join(cell.text for cell in row.cells)) for row in block.rows)
        elif block.style.name.startswith("Heading"):
            title = None if block.text == "References" else block.text
        elif caption := re.match(r"(Table|Figure) (\d+)\. ([^.]+)", block.text):
            title = figure_titles[caption[1], caption[2]] = caption[3]
            yield title, block.text
        elif title and block.text:
            yield title, block.text
    for path in sorted((directory / "manuscript").glob("*.svg")):
        root = ElementTree.parse(path).getroot()
        for group in root.iterfind(".//*[@id]"):
            if group.get("id").startswith(("xtick", "ytick", "scale_bar")):
                group.clear()
        for label in root.iterfind(".//{*}text"):
            if not re.fullmatch(r"\d+ [µn]m", label.text):  # of a scale bar
                yield figure_titles["Figure", path.name.split("_")[1]], label.text


def check_numbers(directory):
    """Return how many numbers the manuscript in the export `directory` prints, and the unsupported ones."""
    tables = {name: table.select_dtypes("number") for name, table in read_tables(directory).items()}
    values = {start: collect_values([tables[name] for name in names]) for start, names in SOURCES.items()}
    number_count, unsupported = 0, []
    for title, text in iterate_passages(directory):
        if numbers := re.findall(NUMBER, IGNORED.sub("", text)):
            cells, estimates = next(values[start] for start in SOURCES if title.startswith(start))
            number_count += len(numbers)
            unsupported += [(title, each) for each in find_unsupported_numbers(text, cells, estimates)]
    return number_count, unsupported
