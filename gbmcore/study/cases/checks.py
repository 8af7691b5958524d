"""Marking a case's images as checked by a pathologist."""

from collections.abc import Mapping

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import checks
from gbmcore.store.calipers import fetch_lines
from gbmcore.study.annotation.calipers import MIN_LINE_COUNT, finish_reading
from gbmcore.study.annotation.corrections import save_edits
from gbmcore.study.annotation.masks import list_versions
from gbmcore.study.cases.access import fetch_editable_case, fetch_editable_image
from gbmcore.study.cases.images import CaseImage, ImageStatus, fetch_images_by_biopsy
from gbmcore.study.cases.processing import store_bar_reading
from gbmcore.study.handle import Study
from gbmcore.study.jobs.on_demand import process_images
from gbmcore.study.roles import Role, require_roles


@require_roles(Role.PATHOLOGIST)
def check_images(study: Study, biopsy_id: int, mask_ids: Mapping[int, int | None]) -> None:
    """Mark images as checked. `mask_ids` maps each image id to the mask that the user saw, if it has one.

    A checked mask stays the image's measured mask when later rounds predict it again.
    """
    with study.transaction() as sql:
        fetch_editable_case(sql, biopsy_id)
        images = {image.image_id: image for image in fetch_images_by_biopsy(sql, [biopsy_id])[biopsy_id]}
        for image_id, mask_id in mask_ids.items():
            image = images.get(image_id)
            if image is None:
                raise InvalidInputError(f"Image {image_id} is not in this case.", code="unknown_image")
            if image.status is ImageStatus.CHECKED:
                continue
            if image.status is not ImageStatus.UNCHECKED or image.row["mask_id"] != mask_id:
                raise ConflictError(
                    f"{image.label} has changed or is still being measured. Look at it again.",
                    code="image_changed",
                )
            if mask_id is not None and image.row["provenance"] != "drawn":
                mask_id = checks.copy_as_accepted(sql, mask_id)
            assert image.pixel_size is not None
            checks.upsert_check(sql, image_id, mask_id, image.pixel_size.nm_per_px, study.user.name)
            study.audit("check image", image_id=image_id, new={"mask_id": mask_id})


@require_roles(Role.PATHOLOGIST)
def uncheck_image(study: Study, image_id: int) -> None:
    with study.transaction() as sql:
        fetch_editable_image(sql, image_id)
        if checks.delete_check(sql, image_id):
            study.audit("uncheck image", image_id=image_id)


@require_roles(Role.PATHOLOGIST)
def finish_image(study: Study, image: CaseImage, *, check: bool) -> None:
    """Save the user's drafts of `image` and finish their calipers. With `check`, also mark it as checked.

    The check is of the user's own version if this saves one, and otherwise of the mask that they saw.
    """
    image_id, biopsy_id, mask_id = image.image_id, image.row["biopsy_id"], image.row["mask_id"]
    with study.transaction() as sql:
        fetch_editable_image(sql, image_id)
        save_edits(study, image_id)
        line_count = len(fetch_lines(sql, image_id, study.user.name))
        if line_count >= MIN_LINE_COUNT or (line_count and check):  # with too few, it raises the reason
            finish_reading(study, image_id)
        newest = next(iter(list_versions(study, image_id)), None)
    if check:
        if newest and newest.author == study.user.name and newest.mask_id > (mask_id or 0):
            mask_id = newest.mask_id
        process_images(study, [image_id])
        if image.is_bar_pending:
            store_bar_reading(study, image_id)
        check_images(study, biopsy_id, {image_id: mask_id})
