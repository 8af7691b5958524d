"""The label of an image, which is all that a pathologist is told about its origin."""

IMAGE_LABEL_PREFIX = "Image "


def format_image_label(image_id: int) -> str:
    return f"{IMAGE_LABEL_PREFIX}{image_id}"
