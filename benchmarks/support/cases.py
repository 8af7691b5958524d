"""Starting and signing cases through their use cases, for tests and benchmarks."""

import io

from gbmcore.study.cases.case import get_case
from gbmcore.study.cases.checks import check_images
from gbmcore.study.cases.images import ImageStatus
from gbmcore.study.cases.intake import start_case
from gbmcore.study.cases.processing import start_processing
from gbmcore.study.cases.signing import sign_case


def wait_for_case(study, biopsy_id):
    """Return the case once its images are measured and their scale bars are read."""
    start_processing(study, biopsy_id).thread.join()
    return get_case(study, biopsy_id)


def upload_case(study, paths, patient_id, **options):
    uploads = {path.name: io.BytesIO(path.read_bytes()) for path in paths}
    return wait_for_case(study, start_case(study, uploads, patient_id=patient_id, **options))


def check_all_images(reader, biopsy_id):
    images = wait_for_case(reader, biopsy_id).select_images(ImageStatus.UNCHECKED)
    check_images(reader, biopsy_id, {image.image_id: image.row["mask_id"] for image in images})
    return get_case(reader, biopsy_id)


def check_and_sign(reader, biopsy_id):
    sign_case(reader, biopsy_id, expected_digest=check_all_images(reader, biopsy_id).digest)
    return get_case(reader, biopsy_id)
