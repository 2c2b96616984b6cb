import numpy as np

from cachedsum.base.errors import DamagedFileError
from cachedsum.base.storage import Location


def test_no_flipped_bit_in_stored_arrays_goes_unnoticed(tmp_path):
    file, array = Location.parse(tmp_path / "arrays.npz"), np.arange(5_000)
    file.write_arrays({"array": array})
    sound, damaged = file.read_bytes(), 0
    for position in [*range(200), *range(len(sound) - 90, len(sound))]:
        content = bytearray(sound)
        content[position] ^= 1 << position % 8
        (tmp_path / "arrays.npz").write_bytes(content)
        try:
            assert np.array_equal(file.read_arrays("array")["array"], array)
        except DamagedFileError:
            damaged += 1
    assert damaged > 150
