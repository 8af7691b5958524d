from .batch.runner import inspect_files as inspect_files
from .batch.runner import measure_files as measure_files
from .batch.training import train_model as train_model
from .errors import GbmError as GbmError
from .imaging import PixelSize as PixelSize
from .imaging import read_mask as read_mask
from .imaging import read_micrograph as read_micrograph
from .imaging import read_segmentation as read_segmentation
from .imaging import resolve_scale as resolve_scale
from .imaging import valid_area as valid_area
from .morphometry import thickness_profile as thickness_profile
from .pipeline import analyze_image as analyze_image
from .reports.export import export_study as export_study
from .segmentation import InputDescription as InputDescription
from .segmentation import adopt_model as adopt_model
from .segmentation import load_model as load_model
from .segmentation import predict as predict
from .statistics.findings import Findings as Findings
from .statistics.pooling import pool_findings as pool_findings
from .study.backup import back_up as back_up
from .study.backup import check as check
from .study.backup import restore as restore
from .study.handle import create_study as create_study
from .study.handle import open_study as open_study
from .study.importing.paths import import_paths as import_paths
from .study.jobs.scheduler import catch_up as catch_up

__version__: str
