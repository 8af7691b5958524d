"""Measuring uploaded files as `gbm measure` and `gbm report` do. No upload or output is kept."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from gbmcore.batch.measure_file import FileResult, MeasureRequest, analyze_file, render_analysis
from gbmcore.batch.outputs import SLITS_SUFFIX
from gbmcore.batch.report import AnalyzedFile, analyze_biopsy_file, build_provisional_report
from gbmcore.batch.runner import measure_files
from gbmcore.biopsy.overlays import MAX_IMAGE_COUNT
from gbmcore.biopsy.pdf import render_pdf
from gbmcore.biopsy.report import Identifiers
from gbmcore.errors import InvalidFileError
from gbmcore.imaging import Micrograph, PixelSize, read_micrograph
from gbmcore.imaging.bar_reading import BarReading, read_scale_bar
from gbmcore.imaging.discovery import MASK_SUFFIX, OVERLAY_SUFFIX
from gbmcore.imaging.uploads import find_upload_sidecars, write_temporary_upload

if TYPE_CHECKING:
    from gbmcore.biopsy.assessment import Assessment


@dataclass(frozen=True)
class UploadBatch:
    """Uploads by name. `default_scale` applies if a file states none; `scales` override by name."""

    uploads: Mapping[str, BinaryIO]
    temporary_directory: Path
    default_scale: PixelSize | None = None
    scales: Mapping[str, PixelSize] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The uploads that are not another's sidecar."""
        sidecars = {sidecar for name in self.uploads for sidecar in find_upload_sidecars(name, self.uploads)}
        return [name for name in self.uploads if name not in sidecars]

    def measure_upload(self, name: str) -> FileResult:
        return self.analyze_upload(name).result

    def analyze_upload(self, name: str, *, keep_layers: bool = False) -> AnalyzedFile:
        with write_temporary_upload(name, self.uploads, self.temporary_directory) as path:
            analyzed = analyze_biopsy_file(path, self._create_request(name, path), name)
        return analyzed if keep_layers else replace(analyzed, layers=None)

    def read_bar(self, name: str) -> tuple[BarReading, np.ndarray] | None:
        """Return the clear scale bar of the micrograph `name` and the pixels that show it, or None."""
        with write_temporary_upload(name, self.uploads, self.temporary_directory) as path:
            micrograph = read_micrograph(path)
        reading = read_scale_bar(micrograph.pixels, micrograph.caption)
        if reading is None or reading.pixel_size is None or reading.pixel_size.doubt:
            return None
        return reading, micrograph.pixels[reading.crop_box.slices].copy()

    def load_preview(self, name: str) -> tuple[Micrograph, np.ndarray | None]:
        """Return the micrograph `name` and, if it has a mask, its RGB overlay."""
        with write_temporary_upload(name, self.uploads, self.temporary_directory) as path:
            result, micrograph, analysis = analyze_file(path, self._create_request(name, path))
        if micrograph is None:
            raise InvalidFileError(str(result.reason), code=result.reason_code)
        pixel_size = PixelSize(result.nm_per_px) if result.nm_per_px else None
        return micrograph, render_analysis(micrograph.pixels, analysis, pixel_size) if analysis else None

    def create_output_zip(self) -> bytes:
        """Return a ZIP of every mask, overlay and slit list, named after the whole file name."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as zip_file:
            for name in self.names:
                with write_temporary_upload(name, self.uploads, self.temporary_directory) as path:
                    request = self._create_request(name, path)
                    (result,) = measure_files(
                        path,
                        nm_per_px=request.pixel_size.nm_per_px if request.pixel_size else None,
                        override_scale=request.override_scale,
                        out=path.parent / "out",
                    )
                    if outputs := result.outputs:
                        base_name = PurePosixPath(name.replace("\\", "/")).name
                        zip_file.write(outputs.mask, base_name + MASK_SUFFIX)
                        zip_file.write(outputs.overlay, base_name + OVERLAY_SUFFIX)
                        if outputs.slits.exists():
                            zip_file.write(outputs.slits, base_name + SLITS_SUFFIX)
        return archive.getvalue()

    def create_pdf(self, assessment: Assessment, identifiers: Identifiers) -> bytes:
        """Return the provisional PDF of `assessment`, which pools these uploads."""
        files = [
            self.analyze_upload(image.label, keep_layers=True)
            for image in assessment.images[:MAX_IMAGE_COUNT]
        ]
        return render_pdf(build_provisional_report(files, assessment, identifiers))

    def _create_request(self, name: str, path: Path) -> MeasureRequest:
        if name in self.scales:
            return MeasureRequest(pixel_size=self.scales[name], override_scale=True)
        try:
            uses_default = self.default_scale and read_micrograph(path).pixel_size is None
        except InvalidFileError:
            uses_default = False  # reported in its own result
        return MeasureRequest(pixel_size=self.default_scale if uses_default else None)
