import laspy
import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_las():
    """Write, with laspy, a file whose every point byte is random."""

    def make(path, point_format=3, count=50, version=None, crs=None, extras=(), vlrs=(), evlrs=(), seed=0):
        header = laspy.LasHeader(point_format=point_format, version=version)
        header.scales, header.offsets = np.array([0.01, 0.01, 0.001]), np.array([5e5, 54e5, 0])
        if extras:
            header.add_extra_dims(list(extras))
        if crs is not None:
            header.add_crs(crs)
        header.vlrs.extend(vlrs)
        data = bytearray(np.random.default_rng(seed).bytes(count * header.point_format.size))
        las = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(data, header.point_format))
        if point_format >= 9:
            las.scanner_channel[:] = 1
        if evlrs:
            las.evlrs = laspy.vlrs.vlrlist.VLRList(evlrs)
        las.write(path)
        return path

    return make
