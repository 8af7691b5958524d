"""A simulated cohort shaped like that of Curti et al. 2025: 42 patients, 89 images, two magnifications."""

from dataclasses import dataclass

import numpy as np

from gbmcore.imaging import PixelSize
from gbmcore.simulation.disease import Disease
from gbmcore.simulation.micrograph import SimulatedMicrograph, simulate_micrograph

# Patient count (as in the paper), and mean and SD in nm, set so that adjacent classes overlap.
CLASSES = {"thin": (10, 225, 35), "normal": (21, 335, 50), "thick": (11, 530, 110)}
DIAGNOSES = {
    "thin": ["Thin membrane disease", "Thin membrane disease", "Unspecific lesions"],
    "normal": ["IgA nephropathy", "Minimal change disease", "Focal segmental glomerulosclerosis"],
    "thick": ["Diabetic nephropathy"] * 9 + ["Transplant glomerulopathy"],
}
# Median foot-process widths of Deegens et al. 2008: controls, minimal change and secondary FSGS.
CONTROL_WIDTH_NM = 562
FOOT_PROCESS_WIDTHS_NM = {
    "Minimal change disease": 1725,
    "Focal segmental glomerulosclerosis": 1098,
    "Membranous nephropathy": 1725,  # assumed to be as effaced as minimal change disease
}
MEMBRANOUS_STAGES: tuple[Disease, ...] = ("membranous I", "membranous II", "membranous III")
IMAGE_COUNT = 89
MAGNIFICATIONS = (PixelSize(15.1545), PixelSize(5.3883))  # one camera at 4,800× and 13,500×


@dataclass(frozen=True)
class SimulatedImage:
    seed: int
    glomerulus: str
    thickness_nm: float
    pixel_size: PixelSize
    foot_process_width_nm: float
    disease: Disease

    def render(self, shape: tuple[int, int] = (1032, 1376)) -> SimulatedMicrograph:
        return simulate_micrograph(
            self.seed,
            thickness_nm=self.thickness_nm,
            pixel_size=self.pixel_size,
            shape=shape,
            disease=self.disease,
            foot_process_width_nm=self.foot_process_width_nm,
        )


@dataclass(frozen=True)
class SimulatedPatient:
    patient_id: str
    sex: str
    site: str
    age_years: int
    preparation: str
    diagnosis: str
    gbm_class: str
    thickness_nm: float
    foot_process_width_nm: float
    images: tuple[SimulatedImage, ...]


def simulate_cohort(seed: int, *, with_deposits: bool = False) -> list[SimulatedPatient]:
    """Return the patients in shuffled order. `SimulatedImage.render` creates their images on demand.

    If `with_deposits`, IgA nephropathy shows mesangial deposits, and three patients of the normal class have
    membranous nephropathy, one at each of MEMBRANOUS_STAGES.
    """
    rng = np.random.default_rng(seed)
    classes = rng.permutation([name for name, (count, _, _) in CLASSES.items() for _ in range(count)])
    stage_by_third = dict(enumerate(MEMBRANOUS_STAGES)) if with_deposits else {}
    width_rng = rng.spawn(1)[0]
    patients = []
    for index, gbm_class in enumerate(classes.tolist()):
        thickness_nm = max(float(rng.normal(*CLASSES[gbm_class][1:])), 150)
        fields = [
            (int(rng.integers(2**31)), float(rng.lognormal(0, 0.05)), MAGNIFICATIONS[rng.random() < 0.35])
            for _ in range(2 + (index < IMAGE_COUNT - 2 * len(classes)))
        ]
        sex, age_years = str(rng.choice(["female", "male"])), int(rng.integers(18, 79))
        diagnosis = str(rng.choice(DIAGNOSES[gbm_class]))
        disease: Disease = "iga" if with_deposits and diagnosis == "IgA nephropathy" else "none"
        # One stage in each third of the cohort, so that its first patients are representative.
        if gbm_class == "normal" and (stage := stage_by_third.pop(3 * index // len(classes), None)):
            diagnosis, disease = "Membranous nephropathy", stage
        width_nm = FOOT_PROCESS_WIDTHS_NM.get(diagnosis, CONTROL_WIDTH_NM) * width_rng.lognormal(0, 0.15)
        images = tuple(
            SimulatedImage(image_seed, f"G{glomerulus}", thickness_nm * factor, pixel_size, width_nm, disease)
            for glomerulus, (image_seed, factor, pixel_size) in enumerate(fields, 1)
        )
        patients.append(
            SimulatedPatient(
                patient_id=f"SIM-{index + 1:03}",
                sex=sex,
                site=f"Simulated site {'AAB'[index % 3]}",
                age_years=age_years,
                preparation="paraffin" if index % 21 == 20 else "resin",
                diagnosis=diagnosis,
                gbm_class=gbm_class,
                thickness_nm=thickness_nm,
                foot_process_width_nm=width_nm,
                images=images,
            )
        )
    return patients
