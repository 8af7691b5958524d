"""The use cases that a site-confined account may call. Every other one is refused.

A listed use case needs no filter of its own, because `Study` confines its transactions and its files. It must
not return anything that it reads otherwise, such as a directory or a cache that is not keyed by the site.
"""

from collections.abc import Callable

# Function names, by module under gbmcore.
SITE_USE_CASES = {
    module: frozenset(names.split())
    for module, names in {
        "demo.preparation": "get_demo_progress",
        "reports.export": "create_export_zip",
        "reports.pdf.report": "create_patient_pdf create_pdf_zip",
        "study.accounts.sessions": "sign_out change_password",
        "study.annotation.barrier": """
            open_barrier would_unblind reveal_prediction save_barrier confirm_barrier withdraw_check""",
        "study.annotation.barrier_drafts": """
            change_barrier_draft discard_barrier_draft restart_barrier_draft rebase_barrier_draft""",
        "study.annotation.bulk.caliper_import": "list_imported_readings remove_imported_readings",
        "study.annotation.bulk.exporter": "create_annotations_zip",
        "study.annotation.bulk.importer": "import_files list_annotator_names list_target_images",
        "study.annotation.calipers": """
            get_caliper_queue open_reading record_lines finish_reading get_lines_to_confirm
            confirm_reading""",
        "study.annotation.corrections": "save_edits",
        "study.annotation.drafts": """
            open_correction change_draft save_version rebase_draft start_from_prediction drop_model_interval
            start_from_version import_mask record_mask_export""",
        "study.annotation.idempotency": "apply_once",
        "study.annotation.masks": """
            list_versions load_mask open_drawing save_draft discard_draft save_mask check_mask""",
        "study.annotation.pixels": "find_image load_pixels load_grayscale",
        "study.cases.case": "open_case get_case",
        "study.cases.checks": "check_images uncheck_image finish_image",
        "study.cases.editing": """
            set_subject set_accession_number set_biopsy_date set_comment set_finding reset_findings
            assign_glomerulus start_glomerulus exclude_case_image set_slide_figure""",
        "study.cases.intake": "start_case get_case_upload dismiss_case_upload",
        "study.cases.overlays": "render_thumbnail load_signed_thumbnail render_large_overlay",
        "study.cases.processing": "start_processing get_progress start_warm_up",
        "study.cases.scales": """
            load_bar_crop accept_bar_scales set_case_scale accept_stated_scale keep_scale load_micrograph""",
        "study.cases.signing": """
            preview_paragraph sign_case start_amendment cancel_amendment export_signed_pdf""",
        "study.cases.states": "list_cases",
        "study.cohort.calibrations": "list_calibrations apply_calibration",
        "study.cohort.images": """
            add_micrograph set_scale confirm_scale confirm_caption add_redaction remove_redaction
            set_glomerulus exclude_image move_image list_images get_image_records get_image_record
            list_scale_candidates load_thumbnail load_redacted_pixels""",
        "study.cohort.patients": """
            enrol_patients update_patient add_biopsy resolve_patient_id remove_biopsy withdraw_patient
            reinstate_patient list_patients get_patient_record""",
        "study.cohort.sets": "set_core",
        "study.data_quality": "list_findings",
        "study.importing.micrographs": "get_image_list match_files resolve_biopsy_ids add_matched_file",
        "study.importing.sheets.clinical_records": "list_variables list_values correct_values",
        "study.importing.sheets.mapping_step": "load_mappings describe_sheet",
        "study.importing.sheets.preview": "preview_sheet import_sheet",
        "study.importing.sheets.records": """
            list_readings remove_readings move_readings list_biopsy_images list_entries remove_entries
            move_entries""",
        "study.importing.uploads": "start_upload get_upload_report dismiss_upload_report",
        "study.jobs.scheduler": "count_pending_images catch_up",
        "study.results.delivery": "compute_cache_key load_cached_export record_export",
        "study.results.example": "load_example_image",
        "study.results.export": "prepare_export",
        "study.results.frozen": "list_frozen_analyses",  # always empty
        "study.results.live": "get_live_analysis compute_full_analysis record_shown_rows",
        "study.results.patient_report": "build_patient_reports",
        "study.results.ranges": "get_reference_ranges",
        "study.results.thickness": """
            list_measured_patients get_patient_thickness record_reports load_measured_image
            load_barrier_labels get_reviewed_and_predicted_masks""",
        "study.review.queues": """
            get_queue get_drawing_queue get_review_queue get_identified_images claim_review""",
        "study.review.rounds": "get_paired_verdicts build_round_table",
        "study.review.verdicts": "open_review record_verdicts",
        "study.slides.exchange": "import_outlines export_outlines",
        "study.slides.intake": """
            upload_slide list_slides set_slide_scale retry_slide exclude_slide move_slide""",
        "study.slides.labelling": "open_labelling open_slide_review change_labels",
        "study.slides.pixels": "render_tile render_square render_overview",
        "study.slides.readings": "get_slide_reading save_slide_reading",
    }.items()
}


def is_site_use_case(use_case: Callable[..., object]) -> bool:
    return use_case.__name__ in SITE_USE_CASES.get(use_case.__module__.removeprefix("gbmcore."), ())
