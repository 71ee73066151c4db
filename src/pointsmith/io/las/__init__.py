"""LAS 1.0 to 1.4, LAZ and COPC.

laspy supplies the point layouts and lazrs the compression. Headers and their records are kept as raw
bytes, because laspy's writer rebuilds them and so changes what we promise to leave alone.
"""

from pointsmith.io.las.reader import Reader
from pointsmith.io.las.writer import Writer

__all__ = ["Reader", "Writer"]
