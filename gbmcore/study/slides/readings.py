"""A pathologist's own figures for a slide, with which the model is compared as one more reader."""

from gbmcore.statistics.light_microscopy import validate_figures
from gbmcore.store import slides
from gbmcore.store.slides import ReadingRow
from gbmcore.study.handle import Study
from gbmcore.study.roles import Role, require_roles
from gbmcore.study.slides.state import audit_slide


@require_roles(Role.PATHOLOGIST)
def get_slide_reading(study: Study, slide_id: int) -> tuple[ReadingRow | None, bool]:
    """Return the user's reading, and whether they are still blind to the slide."""
    with study.read_transaction() as sql:
        slides.fetch_slide(sql, slide_id)
        return slides.fetch_reading(sql, slide_id, study.user.name), not slides.fetch_sightings(
            sql, slide_id, study.user.name
        )


@require_roles(Role.PATHOLOGIST)
def save_slide_reading(
    study: Study,
    slide_id: int,
    *,
    glomerulus_count: int | None = None,
    sclerotic_count: int | None = None,
    ifta_fraction: float | None = None,
) -> None:
    """Replace the user's reading, or delete it if it has no value. An unchanged one stays blind."""
    validate_figures(glomerulus_count, sclerotic_count, ifta_fraction)
    with study.transaction() as sql:
        old, is_blind = get_slide_reading(study, slide_id)
        reading = ReadingRow(
            glomerulus_count=glomerulus_count,
            sclerotic_count=sclerotic_count,
            ifta_fraction=ifta_fraction,
            blind=is_blind,
        )
        if old is None or {**old, "blind": is_blind} != reading:
            new = None if glomerulus_count is None and ifta_fraction is None else reading
            slides.replace_reading(sql, slide_id, study.user.name, new)
            audit_slide(study, "read slide", slides.fetch_slide(sql, slide_id), old=old, new=new)
