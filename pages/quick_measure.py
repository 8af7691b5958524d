"""Measure uploaded micrographs, singly and pooled, with no patient. They join the study only on request."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import pandas as pd
import streamlit as st

from gbmcore.batch.measure_file import MEASURE_FIELDS
from gbmcore.batch.report import assess_files
from gbmcore.batch.uploads import UploadBatch
from gbmcore.biopsy.report import Identifiers
from gbmcore.imaging import PixelSize
from gbmcore.imaging.micrograph import FORMATS
from gbmcore.imaging.uploads import find_upload_sidecars
from gbmcore.spreadsheets import CSV_MIME, encode_csv
from gbmcore.statistics.findings_text import describe_findings
from gbmcore.store.uploads import INCOMING
from gbmcore.study.results.ranges import get_reference_ranges
from gbmcore.web.context import escape_markdown, get_current_study
from gbmcore.web.navigation import can_open_page
from gbmcore.web.viewer import show_viewer
from gbmcore.web.views.headline import show_headline
from gbmcore.web.views.quick_measure import confirm_bars, prompt_for_subject, show_add_to_study
from gbmcore.web.views.scale_bar import get_bar_reading, prompt_for_scale, show_bar_ruler, show_scale_input

STATUS_LABELS = {"ok": "Measured", "uncalibrated": "Needs a scale", "not_measurable": "Not measurable"}


def get_cache_key(name: str) -> tuple[object, ...]:
    """Return every input of the result of `name`, so that it is measured again only when one changes."""
    file_ids = (uploads[each].file_id for each in (name, *find_upload_sidecars(name, uploads)))
    return *file_ids, batch.scales.get(name), default_scale


def compute_cached[Result](
    cache_name: str, names: list[str], compute: Callable[[str], Result], activity: str
) -> dict[str, Result]:
    """Return `compute(name)` by name, with progress for those that the session has not computed yet."""
    cache = st.session_state.setdefault(cache_name, {})
    pending = [name for name in names if get_cache_key(name) not in cache]
    progress_bar = st.empty()
    for index, name in enumerate(pending):
        progress_bar.progress(index / len(pending), f"{activity} {index + 1} of {len(pending)}")
        cache[get_cache_key(name)] = compute(name)
    progress_bar.empty()
    return {name: cache[get_cache_key(name)] for name in names}


def show_bars_to_confirm() -> None:
    names = [name for name, result in results.items() if result.reason_code == "scale_missing"]
    readings = compute_cached("quick.bars", names, batch.read_bar, "Reading scale bar")
    if confirmed := confirm_bars({name: bar for name, bar in readings.items() if bar}):
        scales.update({uploads[name].file_id: pixel_size for name, pixel_size in confirmed.items()})
        st.rerun()


def show_pooled_result() -> None:
    subject = prompt_for_subject()
    assessment = assess_files(list(analyzed.values()), subject, get_reference_ranges(study))
    if assessment.has_values:
        show_headline(assessment)
    identifiers = Identifiers(laboratory=study.settings.laboratory_name or None)
    rows = ([getattr(result, field) for field in MEASURE_FIELDS] for result in results.values())
    with st.container(horizontal=True):
        st.download_button(
            "Provisional report (PDF)",
            partial(batch.create_pdf, assessment, identifiers),
            "provisional-report.pdf",
            "application/pdf",
            disabled=not assessment.has_values,
        )
        st.download_button("Numbers (CSV)", encode_csv(MEASURE_FIELDS, rows), "thickness.csv", CSV_MIME)
        st.download_button(
            "Masks and overlays (ZIP)", batch.create_output_zip, "overlays.zip", "application/zip"
        )
        if can_open_page("case"):
            show_add_to_study(study, batch, subject)


def show_table() -> None:
    columns = {
        "Median (nm)": "median_nm",
        "MAD (nm)": "mad_nm",
        "Direct mean (nm)": "direct_nm",
        "Foot-process width (nm)": "foot_process_width_nm",
    }
    fraction_columns = {
        "Effacement": "effacement_fraction",
        "Deposits": "deposit_fraction",
        "Lamellation": "lamellation_fraction",
    }
    table = pd.DataFrame(
        {"File": result.file, "Result": STATUS_LABELS.get(result.status, "Refused")}
        | {title: getattr(result, field) for title, field in columns.items()}
        | {title: getattr(result, field) for title, field in fraction_columns.items()}
        | {"Length (µm)": result.length_nm and round(result.length_nm / 1000, 1)}
        | {"Scale (nm/px)": result.nm_per_px}
        for result in results.values()
    )
    formats = {title: st.column_config.NumberColumn(format="%.0f") for title in columns}
    formats |= {
        title: st.column_config.NumberColumn(format="percent", step=0.01) for title in fraction_columns
    }
    st.dataframe(table, hide_index=True, column_config=formats, placeholder="")


def show_file(name: str) -> None:
    result, key = results[name], uploads[name].file_id
    if result.status == "refused":
        st.error(escape_markdown(result.reason))
        return
    if st.session_state.get("quick.preview_key") != get_cache_key(name):
        st.session_state["quick.preview"] = batch.load_preview(name)
        st.session_state["quick.preview_key"] = get_cache_key(name)
    micrograph, overlay = st.session_state["quick.preview"]
    boxes = [micrograph.caption] if micrograph.caption else []
    viewer_column, panel = st.columns([5, 3])
    if result.status == "ok":
        panel.metric("Median ± MAD, automatic", f"{result.median_nm:.0f} ± {result.mad_nm:.0f} nm")
        if result.median_low_nm:
            limits = f"{result.median_low_nm:.0f} to {result.median_high_nm:.0f} nm"
            panel.markdown(f"Allowing for the model's error, {limits}.")
        panel.caption("Nobody has checked this mask. Look at the overlay before you use the number.")
    else:
        panel.warning(escape_markdown(result.reason))
    for sentence in describe_findings(result.findings).values():
        panel.markdown(sentence)
    if result.nm_per_px and not panel.toggle("Check or change the scale", key=f"check.{get_cache_key(name)}"):
        with viewer_column:
            scale = PixelSize(result.nm_per_px)
            show_viewer(micrograph.pixels, key=f"look-{key}", overlay=overlay, pixel_size=scale, boxes=boxes)
        return
    with viewer_column:
        length_px = show_bar_ruler(micrograph, key=f"ruler-{key}", boxes=boxes, beside=panel)
    with panel:
        entered_scale, _ = prompt_for_scale(
            length_px, micrograph.pixel_size, key=f"scale.{key}", reading=get_bar_reading(micrograph)
        )
        if st.button(
            f"Measure at {entered_scale or 'this scale'}", type="primary", disabled=entered_scale is None
        ):
            scales[key] = entered_scale
            st.rerun()


study = get_current_study()
st.title("Quick measure")
st.caption(
    "The starter model measures thickness, foot processes and deposits. Nothing is kept unless you add it "
    "to the study. Research use only."
)
upload_column, scale_column = st.columns([5, 2])
files = upload_column.file_uploader(
    "Micrographs, with any .txt or .emi files that the microscope saved beside them",
    accept_multiple_files=True,
)
with scale_column:
    default_scale = show_scale_input("Scale of files that state none (nm per pixel)", key="quick.missing")
    st.caption("A file that states its own scale keeps it.")
if not files:
    for state_key in ("quick.results", "quick.bars", "quick.preview", "quick.preview_key"):
        st.session_state.pop(state_key, None)
    st.info(f"Drop {FORMATS} files above to measure them. Their results are pooled as one biopsy.")
    st.stop()
((repeated_name, count),) = Counter(file.name for file in files).most_common(1)
if count > 1:
    st.error(
        f"{count} files are named {escape_markdown(repeated_name)}. Keep one of them, or rename the others."
    )
    st.stop()

uploads = {file.name: file for file in files}
scales = st.session_state.setdefault("quick.scales", {})
scale_overrides = {file.name: scales[file.file_id] for file in files if file.file_id in scales}
batch = UploadBatch(uploads, study.folder / INCOMING, default_scale, scale_overrides)
analyzed = compute_cached("quick.results", batch.names, batch.analyze_upload, "Measuring")
results = {name: file.result for name, file in analyzed.items()}
show_bars_to_confirm()
show_pooled_result()
show_table()
show_file(
    st.selectbox("Look at a file, or see why it has no number", results)
    if len(results) > 1
    else next(iter(results))
)
