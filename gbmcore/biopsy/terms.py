"""The findings form: its fields, their controlled terms, and a completed form."""

from collections.abc import Mapping
from dataclasses import dataclass

from gbmcore.errors import InvalidInputError
from gbmcore.statistics.light_microscopy import validate_figures
from gbmcore.stored_keys import store_as

ABSENT = "none"  # the code of a field's negative finding, which excludes its other terms


@dataclass(frozen=True)
class Term:
    label: str
    hpo_id: str | None = None  # Human Phenotype Ontology


@dataclass(frozen=True)
class FormField:
    """One attribute of FindingsForm. `terms` is keyed by the stored code."""

    name: str
    title: str
    terms: Mapping[str, Term]
    is_multiple: bool = False  # the attribute is a tuple of codes, and otherwise a code or None


FORM_FIELDS = (
    FormField(
        "thickness",
        "GBM thickness",
        {
            "normal": Term("normal"),
            "thin": Term("thin", "HP:0012577"),
            "thin_segmental": Term("segmentally thin"),
            "borderline": Term("borderline"),
            "thick_segmental": Term("segmentally thickened", "HP:0033283"),
            "thick_diffuse": Term("diffusely thickened", "HP:0033284"),
            "thick_with_deposits": Term("thickened with deposits", "HP:0033286"),
        },
    ),
    FormField(
        "texture",
        "GBM texture",
        {
            ABSENT: Term("no lamellation"),
            "lamellation": Term("lamellation", "HP:0030034"),
            "wrinkling": Term("wrinkling", "HP:0033289"),
            "spikes": Term("spikes", "HP:0033288"),
            "subendothelial_widening": Term("subendothelial widening", "HP:0033290"),
        },
        is_multiple=True,
    ),
    FormField(
        "deposit_sites",
        "Electron-dense deposits",
        {
            ABSENT: Term("none identified"),
            "subepithelial": Term("subepithelial", "HP:0033603"),
            "intramembranous": Term("intramembranous", "HP:0033499"),
            "subendothelial": Term("subendothelial", "HP:0033500"),
            "mesangial": Term("mesangial", "HP:0033295"),
        },
        is_multiple=True,
    ),
    FormField(
        "deposit_amount",
        "Amount of deposits",
        {"few": Term("few"), "moderate": Term("moderate"), "numerous": Term("numerous")},
    ),
    FormField(
        "deposit_substructure",
        "Substructure of deposits",
        {
            "granular": Term("granular, with no organised substructure"),
            "fibrillary": Term("fibrillary"),
            "microtubular": Term("microtubular"),
        },
    ),
    FormField(
        "effacement",
        "Foot-process effacement",
        {
            ABSENT: Term("absent or minimal"),
            "segmental": Term("segmental", "HP:0031266"),
            "diffuse": Term("diffuse", "HP:0031266"),
        },
    ),
    FormField(
        "podocytes",
        "Podocytes",
        {
            ABSENT: Term("no microvillous change"),
            "microvillous_change": Term("microvillous change", "HP:0033238"),
        },
    ),
    FormField(
        "endothelium",
        "Endothelium",
        {
            ABSENT: Term("unremarkable"),
            "swelling": Term("swelling"),
            "fenestration_loss": Term("loss of fenestrations"),
            "tubuloreticular_inclusions": Term("tubuloreticular inclusions", "HP:0033275"),
        },
        is_multiple=True,
    ),
    FormField(
        "mesangium",
        "Mesangium",
        {
            ABSENT: Term("unremarkable"),
            "matrix_expansion": Term("matrix expansion"),
            "hypercellularity": Term("hypercellularity"),
        },
        is_multiple=True,
    ),
)


@dataclass(frozen=True)
class FindingsForm:
    """A findings form, in the codes of FORM_FIELDS. None or an empty tuple means not assessed."""

    glomerulus_count: int | None = store_as("glomerulus_count", None)  # examined, sclerotic ones included
    sclerotic_count: int | None = store_as("sclerotic_count", None)
    thickness: str | None = store_as("thickness", None)
    texture: tuple[str, ...] = store_as("texture", ())
    deposit_sites: tuple[str, ...] = store_as("deposit_sites", ())
    deposit_amount: str | None = store_as("deposit_amount", None)
    deposit_substructure: str | None = store_as("deposit_substructure", None)
    effacement: str | None = store_as("effacement", None)
    podocytes: str | None = store_as("podocytes", None)
    endothelium: tuple[str, ...] = store_as("endothelium", ())
    mesangium: tuple[str, ...] = store_as("mesangium", ())
    # Light microscopy.
    slide_glomerulus_count: int | None = store_as("slide_glomerulus_count", None, may_be_absent=True)
    slide_sclerotic_count: int | None = store_as("slide_sclerotic_count", None, may_be_absent=True)
    ifta_percent: float | None = store_as("ifta_percent", None, may_be_absent=True)  # of the cortex

    def get_codes(self, field: FormField) -> tuple[str, ...]:
        """Return the codes chosen for `field`, whether it takes one or several."""
        value = getattr(self, field.name)
        return tuple(value) if field.is_multiple else (value,) if value else ()


def get_thickness_class(code: str) -> str:
    """Return thin, normal, thick or borderline for a code of the field `thickness`."""
    return code.partition("_")[0]


def validate_form(form: FindingsForm) -> None:
    """Raise InvalidInputError if `form` has an unknown code or contradicts itself."""
    for field in FORM_FIELDS:
        codes = form.get_codes(field)
        if unknown := [code for code in codes if code not in field.terms]:
            raise InvalidInputError(f"{field.title} has no term “{unknown[0]}”.", code="unknown_term")
        # The negative term of the texture denies lamellation alone.
        denied = {"lamellation"} if field.name == "texture" else set(field.terms) - {ABSENT}
        if ABSENT in codes and (conflicts := [code for code in codes if code in denied]):
            raise InvalidInputError(
                f"{field.title}: choose either “{field.terms[ABSENT].label}” or "
                f"“{field.terms[conflicts[0]].label}”, not both.",
                code="contradictory_findings",
            )
    describes_deposits = (
        form.deposit_amount or form.deposit_substructure or form.thickness == "thick_with_deposits"
    )
    if describes_deposits and ABSENT in form.deposit_sites:
        raise InvalidInputError(
            "No deposits are identified, but the thickness, amount or substructure describes some.",
            code="contradictory_findings",
        )
    validate_figures(form.slide_glomerulus_count, form.slide_sclerotic_count, (form.ifta_percent or 0) / 100)
    examined_count, sclerotic_count = form.glomerulus_count, form.sclerotic_count or 0
    if sclerotic_count < 0 or sclerotic_count > (examined_count or 0):
        raise InvalidInputError(
            "The number of sclerotic glomeruli must lie between 0 and the number examined.",
            code="invalid_glomerulus_count",
        )
