"""A study of simulated bands whose model also labels slits and a deposit, at known positions."""

from dataclasses import replace
from unittest import mock

import numpy as np

from benchmarks.support.band_study import BAND_PX, SHAPE, create_band_study
from gbmcore.imaging.barrier import BarrierLabels, DepositSite, WallFlag
from gbmcore.segmentation import predict
from gbmcore.statistics.findings import Findings

EDGE_ROW = 100 + BAND_PX - 0.5  # the band's epithelial edge; the lumen lies above the band
SLITS = [(EDGE_ROW, float(col)) for col in range(100, 700, 60)]
DEPOSIT_AREA = np.s_[115:140, 200:300]


def create_band_labels(slits=SLITS):
    deposits, flags = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, np.uint8)
    deposits[DEPOSIT_AREA] = DepositSite.SUBEPITHELIAL
    flags[50:100] = WallFlag.LUMINAL_SIDE
    return BarrierLabels(np.array(slits), deposits, flags)


def patch_predictions(slits=SLITS, relative_error=0.1):
    """Return a context in which every prediction has `create_band_labels` and `relative_error`."""

    def predict_with_labels(*arguments, **options):
        prediction = predict(*arguments, **options)
        return replace(prediction, barrier=create_band_labels(slits), relative_error=relative_error)

    return mock.patch("gbmcore.pipeline.predict", predict_with_labels)


def create_barrier_study(directory, patients="AB"):
    with patch_predictions():
        return create_band_study(directory, patients)


def get_findings(study, image_id, condition="best"):
    with study.read_transaction() as sql:
        return Findings.from_rows(
            sql.fetch_all(f"FROM current_findings WHERE image_id = ? AND {condition}", image_id)
        )
