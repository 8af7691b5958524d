"""A biopsy's report as one value, of which the paragraph and the PDF are pure functions."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING

from gbmcore.biopsy.terms import FindingsForm

if TYPE_CHECKING:
    from gbmcore.biopsy.assessment import Assessment  # imports pandas


@dataclass(frozen=True)
class Identifiers:
    """What names the case on the report. None is not printed."""

    laboratory: str | None = None
    patient_id: str | None = None
    biopsy_label: str | None = None
    accession_number: str | None = None
    biopsy_date: date | None = None
    is_simulated: bool = False


@dataclass(frozen=True)
class Signature:
    signer: str
    signed_at: datetime  # in UTC


@dataclass(frozen=True)
class Amendment:
    number: int  # 1 for the first amendment
    reason: str
    replaces: Signature  # of the previous version


@dataclass(frozen=True)
class ReportImage:
    """The JPEG overlay of the image that has `label` in the assessment."""

    label: str
    jpeg: bytes
    legend: tuple[tuple[str, tuple[int, int, int]], ...] = ()  # the name and RGB colour of each mark on it


@dataclass(frozen=True)
class BiopsyReport:
    """A report is provisional unless it has a `signature`. `created_at`, in UTC, dates a provisional one."""

    identifiers: Identifiers
    assessment: Assessment
    form: FindingsForm
    comment: str = ""
    images: tuple[ReportImage, ...] = ()
    signature: Signature | None = None
    amendment: Amendment | None = None
    created_at: datetime | None = None
    image_note: str = ""  # printed above the images
