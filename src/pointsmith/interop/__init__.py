"""Other people's checkpoints. Every foreign key name lives in this package."""

from pointsmith.interop.pointcept import from_pointcept

__all__ = ["from_pointcept"]
