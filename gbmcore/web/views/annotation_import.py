"""The bulk import of annotations: the upload, the questions that its files raise, and the preview."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import streamlit as st

from gbmcore.imaging.mask_classes import ALL_CLASSES
from gbmcore.study.annotation.bulk import importer
from gbmcore.study.annotation.bulk.importer import AnnotationResult, ImportOptions
from gbmcore.study.annotation.bulk.results_tables import LENGTH_UNITS
from gbmcore.study.annotation.bulk.sources import SourceFile
from gbmcore.study.handle import Study
from gbmcore.web.context import catch_and_show_errors
from gbmcore.web.navigation import show_page_link
from gbmcore.web.views.cohort.pagination import show_messages

UNMATCHED_CODES = ("unknown_image", "ambiguous_image", "image_of_other_biopsy")
_STATUS_ORDER = ("refused", "ok", "skipped")
_PREVIEW_LABELS = {"ok": "To import", "skipped": "Skipped", "refused": "Cannot be imported"}
_REPORT_LABELS = {"ok": "Imported", "skipped": "Skipped", "refused": "Not imported"}
_BATCH_KEY, _STATE_KEY, _REPORT_KEY = "annotation_batch", "annotation_preview", "annotation_report"


@dataclass
class _UploadState:
    """The preview of one set of uploads. A question stays on the page once a file has raised it."""

    file_ids: list[str]
    options: ImportOptions | None = None
    results: list[AnnotationResult] = field(default_factory=list)
    reason_codes: set[str | None] = field(default_factory=set)
    classes: dict[str, None] = field(default_factory=dict)  # an ordered set
    manual_matches: dict[str, int] = field(default_factory=dict)


def show_annotation_import(study: Study) -> None:
    if not importer.list_target_images(study):
        st.info("Annotations belong to micrographs, and the study has none yet.")
        show_page_link("patients", "Add micrographs", view="upload")
        return
    if report := st.session_state.get(_REPORT_KEY):
        _show_report(report)
        return
    batch = st.session_state.get(_BATCH_KEY, 0)
    left, right = st.columns([3, 2], gap="large")
    is_directory = left.toggle("Upload a whole folder, with its subfolders")
    uploads = left.file_uploader(
        "Masks, QuPath GeoJSON, ImageJ ROIs or Results tables, or a ZIP file of them",
        accept_multiple_files="directory" if is_directory else True,
        key=f"annotations {batch} {is_directory}",
    )
    drawn_by = right.selectbox(
        "Who drew them?",
        importer.list_annotator_names(study),
        index=None,
        placeholder="Choose or type a name",
        accept_new_options=True,
    )
    from_prediction = right.checkbox(
        "They had seen an automatic mask or thickness",
        help="Such work can train the model, but it is not used to test it.",
    )
    if not uploads or not drawn_by:
        st.caption(
            "Name each file as its micrograph, and say who drew it. You see every change before it is made, "
            "and existing masks are kept as earlier versions."
        )
        return
    state = st.session_state.get(_STATE_KEY)
    if state is None or state.file_ids != [upload.file_id for upload in uploads]:
        state = st.session_state[_STATE_KEY] = _UploadState([upload.file_id for upload in uploads])
    files = [SourceFile(upload.name, upload.getvalue) for upload in uploads]
    with right:
        options = _ask_questions(state, ImportOptions(drawn_by=drawn_by, from_prediction=from_prediction))
    with catch_and_show_errors():
        if options != state.options:
            state.results, state.options = _run_with_progress(study, files, options, dry_run=True), options
            state.reason_codes |= {result.reason_code for result in state.results}
            state.classes |= dict.fromkeys(name for result in state.results for name in result.classes)
            st.rerun()
        import_count = sum(result.status == "ok" for result in state.results)
        with st.container(horizontal=True, vertical_alignment="center"):
            is_confirmed = st.button("Import", type="primary", disabled=not import_count)
            st.write(_format_counts(state.results, _PREVIEW_LABELS))
        if is_confirmed:
            st.session_state[_REPORT_KEY] = _run_with_progress(study, files, options, dry_run=False)
            st.session_state[_BATCH_KEY] = batch + 1  # a new uploader frees the old one's memory
            st.rerun()
        _show_results(state.results, _PREVIEW_LABELS)
        _show_manual_match(study, state)


def _ask_questions(state: _UploadState, options: ImportOptions) -> ImportOptions:
    if state.classes:
        mask_class = st.selectbox(
            "Some files have several classes. Which is the membrane?",
            sorted(state.classes, key=ALL_CLASSES.__eq__),
            index=None,
            key="annotation class",
        )
        options = replace(options, mask_class=mask_class)
    if "missing_length_unit" in state.reason_codes:
        length_unit = st.radio(
            "In which unit are the lengths of the Results tables?",
            LENGTH_UNITS,
            index=None,
            format_func=LENGTH_UNITS.__getitem__,
            horizontal=True,
        )
        options = replace(options, length_unit=length_unit)
    if "empty_mask" in state.reason_codes:
        accept_empty = st.checkbox("The micrographs with an empty mask show no membrane")
        options = replace(options, accept_empty=accept_empty)
    return replace(options, manual_matches=dict(state.manual_matches))


def _run_with_progress(
    study: Study, files: Sequence[SourceFile], options: ImportOptions, *, dry_run: bool
) -> list[AnnotationResult]:
    verb = "Reading" if dry_run else "Importing"
    progress_bar = st.progress(0.0, f"{verb} the files…")

    def show_progress(done_count: int, total_count: int) -> None:
        progress_bar.progress(
            done_count / total_count, f"{verb}: {done_count:,} of {total_count:,} micrographs."
        )

    try:
        return importer.import_files(study, files, options, dry_run=dry_run, on_progress=show_progress)
    finally:
        progress_bar.empty()


def _show_manual_match(study: Study, state: _UploadState) -> None:
    unmatched = [result.file for result in state.results if result.reason_code in UNMATCHED_CODES]
    if not (names := list(dict.fromkeys([*unmatched, *state.manual_matches]))):
        return
    labels = {
        image["image_id"]: f"Patient {image['patient_id']}: {image['file_name']} (Image {image['image_id']})"
        for image in importer.list_target_images(study)
    }
    with st.container(horizontal=True, vertical_alignment="bottom"):
        name = st.selectbox("Match a file by hand", names)
        image_id = st.selectbox("Its micrograph", labels, index=None, format_func=labels.__getitem__)
        if st.button("Match", disabled=image_id is None) and name and image_id:
            state.manual_matches[name] = image_id
            st.rerun()


def _show_report(results: Sequence[AnnotationResult]) -> None:
    has_refusal = any(result.status == "refused" for result in results)
    (st.warning if has_refusal else st.success)(_format_counts(results, _REPORT_LABELS))
    _show_results(results, _REPORT_LABELS)
    st.button("Import more", on_click=st.session_state.pop, args=(_REPORT_KEY, None))


def _format_counts(results: Sequence[AnnotationResult], labels: dict[str, str]) -> str:
    counts = Counter(result.status for result in results)
    return " ".join(f"{label}: **{counts[status]:,}**." for status, label in labels.items() if counts[status])


def _show_results(results: Sequence[AnnotationResult], labels: dict[str, str]) -> None:
    ordered = sorted(results, key=lambda result: _STATUS_ORDER.index(result.status))
    rows = [(result.file, labels[result.status], result.message) for result in ordered]
    show_messages(rows, ["File", "Status", "Details"], key="annotation results")
