"""Analysing the slides that the open slide round lacks."""

from gbmcore.imaging import PixelSize
from gbmcore.imaging.slide import open_slide
from gbmcore.segmentation.slide_model import load_slide_model
from gbmcore.store import slide_rounds, slides
from gbmcore.store.slides import SlideRow
from gbmcore.structures.glomeruli.analysis import SlideAnalysis, analyze_slide
from gbmcore.study.faults import describe_fault, run_attempt
from gbmcore.study.handle import Study
from gbmcore.study.slides.state import encode_analysis, get_shape, refresh_figures


def analyze_next_slide(study: Study) -> int:
    """Analyse one pending slide, or record why that failed. Return the number of slides processed."""
    with study.read_transaction() as sql:
        pending_ids, open_round = (
            slide_rounds.fetch_pending_slide_ids(sql),
            slide_rounds.fetch_open_round(sql),
        )
        if not pending_ids or open_round is None:
            return 0
        row = slides.fetch_slide(sql, pending_ids[0])
    slide_id = row["slide_id"]

    def store_outcome(analysis_file: str | None, cause: str | None) -> None:
        with study.transaction() as sql:
            is_pending = slide_id in slide_rounds.fetch_pending_slide_ids(sql)
            is_current = is_pending and slides.fetch_slide(sql, slide_id)["nm_per_px"] == row["nm_per_px"]
            if is_current and slide_rounds.fetch_open_round(sql) == open_round:
                slide_rounds.insert_prediction(
                    sql,
                    round=open_round["round"],
                    slide_id=slide_id,
                    analysis_file=analysis_file,
                    cause=cause,
                )
                refresh_figures(study, slide_id, get_shape(row), row["nm_per_px"])

    def analyze() -> None:
        analysis = analyze_stored_slide(study, row, open_round["model_file"])
        store_outcome(study.files.put(encode_analysis(analysis), ".json"), None)

    run_attempt(study, f"slide-{slide_id}", analyze, lambda error: store_outcome(None, describe_fault(error)))
    return 1


def analyze_stored_slide(study: Study, row: SlideRow, model_file: str) -> SlideAnalysis:
    slide = open_slide(study.files.path(row["slide_file"]))
    return analyze_slide(slide, PixelSize(row["nm_per_px"]), load_slide_model(study.files.path(model_file)))
