"""Face identification without a trained network, robust to occlusion, lighting and misalignment."""

import lazy_loader

# The names in __init__.pyi load on first use: `fastrkr --help` imports no Numba, and `ops` no scikit-learn.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("__version__", "distributed")]  # `distributed` requires an extra
