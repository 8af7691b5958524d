-- The scale of one microscope, camera, magnification and image size. It refers to no patient or image.
CREATE TABLE calibrations (
    microscope TEXT NOT NULL,
    camera TEXT NOT NULL,
    magnification INTEGER NOT NULL CHECK (magnification > 0),
    width_px INTEGER NOT NULL,
    height_px INTEGER NOT NULL,
    nm_per_px DOUBLE NOT NULL CHECK (nm_per_px > 0),
    saved_at TIMESTAMP NOT NULL DEFAULT utc_now()
);
