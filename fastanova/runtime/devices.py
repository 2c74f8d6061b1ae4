"""Whether to use the GPU, which is answered without importing CuPy."""

from fastanova.runtime import settings
from fastanova.runtime.cancelling import within_a_tile


def on_cuda() -> bool:
    """Not inside a tile, such as a study's: that work is small, and may be in another process."""
    return settings.current().device == "cuda" and not within_a_tile()
