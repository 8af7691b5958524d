"""The rules for a new patient id. The form, a sheet and a rename all apply them."""

import hmac
import secrets

from gbmcore.errors import ConflictError, InvalidInputError
from gbmcore.store import erasure, patients, renames
from gbmcore.store.sql import Sql
from gbmcore.study import parsers

SALT_BYTES = 16  # 128 bits, the minimum of NIST SP 800-132


class UnconfirmedIdError(InvalidInputError):
    """An id is probably a mistake, and is accepted only if the coordinator confirms it."""


def normalize_id(patient_id: str) -> str:
    """Return a key that is equal for ids that differ only by case, leading zeros or a trailing ".0"."""
    key = parsers.normalize_word(patient_id).removesuffix(".0")
    return key.lstrip("0") if key.isdigit() else key


def record_former_id_digests(sql: Sql, patient_id: str) -> None:
    """Store a salted hash of each former id of `patient_id`, who is about to be erased.

    A hash can confirm a guess, so none is stored for a name, which IdValidator rejects by its form.
    """
    salt = secrets.token_bytes(SALT_BYTES)
    erasure.insert_id_digests(
        sql,
        (
            {"salt": salt, "digest": _hash_key(normalize_id(former_id), salt)}
            for former_id, current_id in renames.fetch_current_ids(sql).items()
            if current_id == patient_id and not parsers.is_person_name(former_id)
        ),
    )


def _hash_key(key: str, salt: bytes) -> bytes:
    return hmac.digest(salt, key.encode(), "sha256")


class IdValidator:
    """Validates new ids against the study's ids. With `confirmed`, it raises no UnconfirmedIdError."""

    def __init__(self, sql: Sql, *, confirmed: bool = False) -> None:
        self._confirmed = confirmed
        self._enrolled = {
            normalize_id(patient_id): patient_id for patient_id in patients.fetch_patient_ids(sql)
        }
        self._erased = {normalize_id(patient_id) for patient_id in erasure.fetch_erased_ids(sql)}
        self._renamed = {normalize_id(old): new for old, new in renames.fetch_current_ids(sql).items()}
        self._erased_digests = erasure.fetch_id_digests(sql)
        # Ids are unique across sites.
        self._study_wide = IdValidator(sql.lift_confinement(), confirmed=confirmed) if sql.site else None

    def reserve_id(self, patient_id: str, *, replaces: str | None = None) -> None:
        """Validate the id of a new patient, or of the patient `replaces`, and count it as enrolled."""
        self.check_collisions(patient_id, replaces=replaces)
        if self._study_wide:
            try:
                self._study_wide.check_collisions(patient_id, replaces=replaces)
            except ConflictError, InvalidInputError:  # its message can name another site's patient
                raise ConflictError(
                    f"The id {patient_id} is not available. Choose another, or ask the coordinator of the "
                    "whole study.",
                    code="unavailable_patient_id",
                ) from None
        if parsers.is_person_name(patient_id) and not self._confirmed:
            raise UnconfirmedIdError(
                f"The id “{patient_id}” looks like a person's name, and ids appear in exports. Use a "
                "pseudonym. If it is one, confirm it in the form under Patients and images.",
                code="patient_id_is_name",
            )
        self._enrolled[normalize_id(patient_id)] = patient_id

    def check_collisions(self, patient_id: str, *, replaces: str | None = None) -> None:
        """Raise if `patient_id` matches an erased, current or former id of a patient besides `replaces`."""
        key = normalize_id(patient_id)
        if key in self._erased:
            raise ConflictError(
                f"Patient {patient_id} was erased, and the id cannot be used again.", code="erased_patient_id"
            )
        enrolled_id, current_id = self._enrolled.get(key), self._renamed.get(key)
        if enrolled_id == patient_id != replaces:
            raise ConflictError(f"Patient {patient_id} is already enrolled.", code="duplicate_patient_id")
        if enrolled_id not in (None, replaces):
            raise InvalidInputError(
                f"{patient_id} differs from patient {enrolled_id} only by case or zeros. Write {enrolled_id} "
                "if it is the same person (format the column as text), or else choose another id.",
                code="similar_patient_id",
            )
        if current_id not in (None, replaces) and not self._confirmed:
            raise UnconfirmedIdError(
                f"Patient {patient_id} has been renamed to {current_id}. Write {current_id} if it is the "
                "same person. If it is somebody else, confirm the id in the form under Patients and images.",
                code="former_patient_id",
            )
        if (
            enrolled_id is None
            and not self._confirmed
            and any(row["digest"] == _hash_key(key, row["salt"]) for row in self._erased_digests)
        ):
            raise UnconfirmedIdError(
                f"{patient_id} is a former id of a patient who was erased, and who must not be enrolled "
                "again. If it is somebody else, confirm the id in the form under Patients and images.",
                code="erased_former_id",
            )
