"""Small studies of simulated dark bands, with a model that thresholds intensity."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import tifffile
from onnx import TensorProto, helper

from gbmcore.imaging import PixelSize
from gbmcore.imaging.segmentation import ExclusionReason
from gbmcore.segmentation import InputDescription, predict
from gbmcore.segmentation.model import save_model
from gbmcore.segmentation.settings import PolarityDetection, create_settings
from gbmcore.study.cohort.images import add_micrograph
from gbmcore.study.cohort.patients import Enrolment, enrol_patients
from gbmcore.study.handle import create_study, open_study
from gbmcore.study.jobs.scheduler import catch_up
from gbmcore.study.review.models import import_model
from gbmcore.study.review.rounds import open_round
from gbmcore.study.review.verdicts import Verdict, record_verdicts
from gbmcore.study.roles import Role, User

SHAPE = (512, 768)  # patches 0 1 2 above 3 4 5; the band crosses the upper three
NM_PER_PX = 10.0
BAND_PX = 30
# The threshold is 0.5, and the two intensities give saturated logits of about ±15.
DARK = InputDescription(tile_px=256, mean=(0.5,), std=(0.02,), output="logit")


def create_band_mask(width_px=BAND_PX, top=100):
    mask = np.zeros(SHAPE, bool)
    mask[top : top + width_px] = True
    return mask


def write_band(path, seed, mask=None):
    pixels = np.where(create_band_mask() if mask is None else mask, 50, 200)
    stain = np.kron(np.random.default_rng(seed).integers(-15, 15, (16, 24)), np.ones((32, 32), int))
    tifffile.imwrite(path, (pixels + stain).astype(np.uint8), compression="zlib")
    return path


def write_negation_model(path, *, dilate_px=1):
    """Write a third-party ONNX model that negates its input and max-pools it over `dilate_px`."""
    shape = ["batch", 1, 256, 256]
    pads = [dilate_px // 2] * 4
    graph = helper.make_graph(
        [
            helper.make_node("Neg", ["grey"], ["dark"]),
            helper.make_node("MaxPool", ["dark"], ["logit"], kernel_shape=[dilate_px] * 2, pads=pads),
        ],
        "dark",
        [helper.make_tensor_value_info("grey", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("logit", TensorProto.FLOAT, shape)],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def write_band_model(path, *, dilate_px=1):
    """Write the negation model as a model file that selects its polarity without running the starter."""
    graph = onnx.load(write_negation_model(path, dilate_px=dilate_px))
    settings = replace(create_settings("external", DARK), polarity=PolarityDetection(method="texture"))
    save_model(graph, settings, path)
    return path


def add_band(study, patient_id, seed, mask=None, **fields):
    enrol_patients(study, Enrolment(patient_id, **fields))
    path = write_band(study.folder.parent / f"band-{seed}.tif", seed, mask)
    return add_micrograph(study, path, patient_id, pixel_size=PixelSize(NM_PER_PX)).image_id


def create_band_study(directory, patients="ABC"):
    """Create a study with round 0 open on model 1, and one predicted image per patient, numbered from 1."""
    study = create_study(directory / "study", simulated=True)
    for seed, patient_id in enumerate(patients):
        add_band(study, patient_id, seed)
    open_round(study, import_model(study, write_band_model(directory / "dark.onnx"), "Dark"))
    catch_up(study)
    return study


def sign_in_reader(study, name):
    return study.with_user(User(name, frozenset({Role.PATHOLOGIST})))


def submit_verdicts(reader, image_id, *, round=0, adjudicating=False, **patches):
    """Record verdicts given by keyword, as in `submit_verdicts(ann, 1, accept=[0, 1], reject=[2])`."""
    verdicts = [Verdict(patch, verdict) for verdict, indices in patches.items() for patch in indices]
    record_verdicts(reader, round, image_id, verdicts, adjudicating=adjudicating)


def get_best_measurement(study, image_id):
    with study.read_transaction() as sql:
        return sql.fetch_one("FROM current_measurements WHERE best AND image_id = ?", image_id)


def copy_study(study, directory):
    study.database.release()
    return open_study(shutil.copytree(study.folder, directory / "study"))


def create_deposit_mask():
    """Return a band that is twice as thick in patches 0 and 1, which simulates a deposit."""
    mask = create_band_mask()
    mask[100:160, :512] = True
    return mask


def add_excluded_band(study, *, refusal=None, patient_id="X", seed=20):
    """Add an image of `create_deposit_mask`, whose deposit the model excludes. Return the image's id."""
    image_id = add_band(study, patient_id, seed, create_deposit_mask())

    def predict_with_exclusions(*arguments, **options):
        prediction = predict(*arguments, **options)
        exclusions = prediction.mask * np.uint8(ExclusionReason.MESANGIUM_OR_DEPOSIT)
        exclusions[:, 512:] = 0
        code = refusal and "low_confidence"
        return replace(prediction, exclusions=exclusions, refusal=refusal, refusal_code=code)

    with mock.patch("gbmcore.pipeline.predict", predict_with_exclusions):
        catch_up(study)
    return image_id
