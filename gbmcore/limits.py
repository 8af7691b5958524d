"""Input limits, each well above the largest input expected from a laboratory."""

MAX_SIDE_PX = 16_384
MAX_SLIDE_SIDE_PX = 1_000_000
MAX_SLIDE_AREA_MM2 = 10_000  # a glass slide is 1,875 mm²
MAX_UPLOAD_MB = 1_100  # a float32 image of MAX_SIDE_PX a side, and its header
MAX_SHEET_ROWS = 200_000
MAX_SHEET_CELLS = 20_000_000
MAX_SHEET_MB = 50
MAX_MASK_PAYLOAD_MB = 32
MAX_MODEL_MB = 500
MAX_TEXT_CHARACTERS = 2_000
MAX_ANNOTATION_SHAPES = 100_000  # in one file
MAX_ARCHIVE_FILES = 20_000
MAX_ARCHIVE_MB = 1_000  # unpacked
MAX_CLINICAL_VARIABLES = 200
MAX_CATEGORIES = 20  # of one clinical variable
