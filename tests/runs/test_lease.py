from concurrent.futures import ThreadPoolExecutor

from cachedsum import InputError
from cachedsum.base.storage import Location
from cachedsum.runs.lease import Lease


def test_of_two_drivers_that_start_together_one_is_refused(tmp_path):
    leases = [Lease(Location.parse(tmp_path)) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        errors = [attempt.exception() for attempt in [pool.submit(lease.__enter__) for lease in leases]]
    leases[errors.index(None)].__exit__()
    assert {type(error) for error in errors} == {type(None), InputError}
