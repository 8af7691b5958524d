"""The simulator's canvas. Intensities run from 0 (electron-dense) to 1 (empty resin); lengths are in nm.

A shape is a signed distance map in nm, negative inside. Every structure samples from one random generator,
so the order of the calls determines a seed's output.
"""

from functools import cache, cached_property

import cv2
import numpy as np

NOISE_TILE_PX = 1280
NOISE_FEATURE_PX = 3  # the correlation length of the smooth noise tile


@cache
def _create_noise_tiles() -> tuple[np.ndarray, np.ndarray]:
    """Return periodic white and smooth noise of unit SD. Resampling them is faster than generating noise."""
    white = np.random.default_rng(0).standard_normal((NOISE_TILE_PX,) * 2, dtype=np.float32)
    smooth = cv2.GaussianBlur(np.pad(white, 8, mode="wrap"), (0, 0), 0.4 * NOISE_FEATURE_PX)[8:-8, 8:-8]
    return white, smooth / smooth.std()


def _crop_periodic(tile: np.ndarray, origin: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return `shape` pixels of the endlessly repeated `tile`, at a position that `origin` selects."""
    origin = origin % np.maximum(np.subtract(tile.shape, shape), 64)  # a crop that fits needs no copy
    top, left = origin
    bottom, right = np.maximum(origin + shape - tile.shape, 0).tolist()
    if bottom or right:
        tile = cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_WRAP)
    return tile[top : top + shape[0], left : left + shape[1]]


def compute_ramp(values: np.ndarray, start: float, end: float) -> np.ndarray:
    """Map `values` linearly, with clipping, so that `start` gives 0 and `end` gives 1."""
    ramp = values - start
    ramp *= 1 / (end - start)
    return np.clip(ramp, 0, 1, out=ramp)


def intersect_shapes(first_nm: np.ndarray, second_nm: np.ndarray, rounding_nm: float) -> np.ndarray:
    """Return the smooth maximum of two shapes: their intersection, with corners rounded by `rounding_nm`."""
    overlap = compute_ramp(cv2.absdiff(first_nm, second_nm), rounding_nm, 0)
    overlap *= overlap
    return cv2.scaleAdd(overlap, rounding_nm / 4, cv2.max(first_nm, second_nm))


class Section:
    """A simulated section: its `grayscale` image and the random generator `rng`."""

    def __init__(self, rng: np.random.Generator, shape: tuple[int, int], nm_per_px: float) -> None:
        self.rng = rng
        self.shape = shape
        self.nm_per_px = float(nm_per_px)
        self.grayscale: np.ndarray = np.ones(shape, np.float32)
        self.area_um2 = shape[0] * shape[1] * (self.nm_per_px / 1000) ** 2
        self.outline_nm = self.sample_log_uniform(9, 22)  # the apparent width of a cell membrane

    @cached_property
    def outline_contrast(self) -> np.ndarray:
        """A contrast factor for cell membranes, which are sharp if perpendicular and faint if oblique."""
        variation = self.sample_uniform(0.1, 0.55) * self.sample_noise(self.sample_log_uniform(150, 900))
        return np.clip(1 + variation, 0.1, 1.6) * min(self.outline_nm / self.nm_per_px, 1) ** 0.7

    @cached_property
    def roughness_nm(self) -> np.ndarray:
        """An offset that makes the outlines of cells irregular."""
        return self.sample_log_uniform(3, 13) * self.sample_noise(self.sample_log_uniform(70, 170))

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The row and the column of each pixel."""
        return np.indices(self.shape, np.float32)

    def sample_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def sample_log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def sample_bernoulli(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def sample_noise(self, feature_nm: float, *, stretch: float = 1.0) -> np.ndarray:
        """Return Gaussian noise of about unit SD and correlation length `feature_nm`.

        `stretch` elongates it in a random direction. Noise finer than a pixel averages to a lower SD.
        """
        white, smooth = _create_noise_tiles()
        feature_px = feature_nm / self.nm_per_px
        origin = self.rng.integers(NOISE_TILE_PX, size=2)
        if feature_px <= 1.2:
            return _crop_periodic(white, origin, self.shape) * min(feature_px, 1)
        zoom = feature_px / NOISE_FEATURE_PX
        if stretch == 1 and zoom < 50:  # faster than the general affine warp
            crop = _crop_periodic(
                smooth, origin, (int(self.shape[0] / zoom) + 2, int(self.shape[1] / zoom) + 2)
            )
            interpolation = cv2.INTER_CUBIC if zoom > 2 else cv2.INTER_LINEAR
            noise = cv2.resize(crop, None, fx=zoom, fy=zoom, interpolation=interpolation)
            return noise[: self.shape[0], : self.shape[1]]
        upsampling = int(np.clip(feature_px / 2.5, 1, 16))
        transform = cv2.getRotationMatrix2D(
            (0, 0), self.sample_uniform(0, 360), NOISE_FEATURE_PX * upsampling / feature_px
        )
        transform[0] /= stretch
        transform[:, 2] = origin
        noise = cv2.warpAffine(
            smooth,
            transform,
            (self.shape[1] // upsampling + 1, self.shape[0] // upsampling + 1),
            flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_CUBIC if upsampling > 8 else cv2.INTER_LINEAR),
            borderMode=cv2.BORDER_WRAP,
        )
        if upsampling > 1:
            noise = cv2.resize(noise, None, fx=upsampling, fy=upsampling, interpolation=cv2.INTER_CUBIC)
        return noise[: self.shape[0], : self.shape[1]]

    def sample_layered_noise(self, depth_nm: np.ndarray, across_nm: float, along_nm: float) -> np.ndarray:
        """Return noise that is elongated along the level curves of `depth_nm`."""
        rows, cols = self.coordinates * (NOISE_FEATURE_PX * self.nm_per_px / along_nm)
        origin = self.sample_uniform(0, NOISE_TILE_PX)
        layer = np.clip(depth_nm, -20_000, 20_000) * (0.7 * NOISE_FEATURE_PX / across_nm) + origin
        smooth = _create_noise_tiles()[1]
        return cv2.remap(smooth, cols + layer, rows + layer, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    def blur_field(self, field: np.ndarray, sigma_nm: float) -> np.ndarray:
        sigma_px = max(sigma_nm / self.nm_per_px, 0.3)
        field = field.astype(np.float32, copy=False)
        if sigma_px < 4:
            return cv2.GaussianBlur(field, (2 * int(2.5 * sigma_px + 0.5) + 1,) * 2, sigma_px)
        rows, cols = (max(round(side * 2 / sigma_px), 2) for side in self.shape)
        downsampled = cv2.resize(field, (cols, rows), interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.GaussianBlur(downsampled, (0, 0), 1.9), self.shape[::-1])

    def compute_clearance_nm(self, region: np.ndarray) -> np.ndarray:
        """Return the distance to the nearest pixel of `region`, at most 50 µm."""
        distance_px: np.ndarray = cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 5)
        np.minimum(distance_px, 50_000 / self.nm_per_px, out=distance_px)
        distance_px *= self.nm_per_px
        return distance_px

    def compute_distance_nm(self, region: np.ndarray) -> np.ndarray:
        """Return the signed distance to the boundary of `region`, negative inside it."""
        distance_nm = self.compute_clearance_nm(region) - self.compute_clearance_nm(~region)
        return distance_nm - np.sign(distance_nm) * (self.nm_per_px / 2)

    def smooth_region(self, region: np.ndarray, sigma_nm: float) -> np.ndarray:
        """Return `region` as a shape with rounded corners, whose distance saturates at 1.25 × `sigma_nm`."""
        sigma_nm = max(sigma_nm, 0.6 * self.nm_per_px)
        return (0.5 - self.blur_field(region, sigma_nm)) * (2.5 * sigma_nm)

    def blend_layer(self, grayscale: np.ndarray | float, opacity: np.ndarray) -> None:
        cv2.accumulateProduct(opacity, grayscale - self.grayscale, self.grayscale)

    def paint_shape(self, shape_nm: np.ndarray, grayscale: np.ndarray | float, *, outline: float = 0) -> None:
        """Fill `shape_nm` with antialiasing. `outline` darkens its boundary, like a stained cell membrane."""
        if shape_nm.min() > self.nm_per_px / 2:
            return
        opacity = compute_ramp(shape_nm, self.nm_per_px / 2, -self.nm_per_px / 2)
        if outline:
            rim = compute_ramp(shape_nm, -self.outline_nm - max(0.6 * self.outline_nm, self.nm_per_px), 0)
            grayscale = grayscale - np.minimum(rim * (1.6 * outline), outline) * self.outline_contrast
        self.blend_layer(grayscale, opacity)
