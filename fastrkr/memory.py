"""Checking that an allocation fits in free memory before the work starts."""

from fastrkr.backend import get_device_backend, use_device

_MAX_UNCHECKED_BYTES = 256 << 20


def get_free_memory(device: str) -> int:
    with use_device(device):
        return get_device_backend(device).get_free_memory()


def has_memory(required_bytes: float, device: str) -> bool:
    return required_bytes <= _MAX_UNCHECKED_BYTES or required_bytes <= get_free_memory(device)


def require_memory(required_bytes: float, description: str, hint: str, device: str = "cpu") -> None:
    if not has_memory(required_bytes, device):
        free_bytes = get_free_memory(device)
        raise MemoryError(
            f"{description} would need about {required_bytes / 1e9:,.1f} GB on {device}, "
            f"with {free_bytes / 1e9:,.1f} free; {hint}."
        )
