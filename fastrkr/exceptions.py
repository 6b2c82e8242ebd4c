"""Warning categories, for use with `warnings.filterwarnings`."""

__all__ = ["CropWarning", "DeviceWarning", "EnrollmentWarning", "FastrkrWarning", "MultiPageWarning"]


class FastrkrWarning(UserWarning):
    """The base class of the warning categories below."""


class CropWarning(FastrkrWarning):
    """The images are cropped differently from the gallery's, or do not show faces."""


class DeviceWarning(FastrkrWarning):
    """A GPU failed its check, has too little memory, or is no longer available."""


class EnrollmentWarning(FastrkrWarning):
    """One face of several was selected from an image, or one image was enrolled under two labels."""


class MultiPageWarning(FastrkrWarning):
    """Only the first page or frame of an image file was read."""
