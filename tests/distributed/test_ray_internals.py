"""Ray still has each private name that cachedsum uses, and it still does what cachedsum needs."""

import inspect
from types import SimpleNamespace

import pytest
import ray
from ray._private import services, worker
from ray.tune.experiment import Trial

from cachedsum.distributed import ray_internals
from cachedsum.distributed.monitor import Monitor


def test_a_node_takes_the_loopback_address():
    with ray_internals.loopback_only():
        assert services.get_node_ip_address() == "127.0.0.1"


def test_the_switch_for_uv_is_read_when_ray_starts():
    assert "ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV" in inspect.getsource(worker)
    with ray_internals.no_upload_under_uv():
        assert worker.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV is False


def test_a_nodes_messages_reach_the_listener_and_not_the_terminal(capsys):
    heard = []
    with ray_internals.node_messages_to(heard.extend):
        worker.print_to_stdstream({"lines": ["marked dead"]}, ignore_prefix=False)
    assert heard == ["marked dead"] and not any(capsys.readouterr())
    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)


def test_rays_files_go_into_the_folder(one_ray):
    assert "/cs-" in worker.global_worker.node.get_temp_dir_path()


def test_every_row_of_a_dataset_arrives(one_ray):
    rows = ray_internals.rows_as_they_finish(ray.data.from_items([{"job": 1}, {"job": 2}], override_num_blocks=2))
    assert sorted(row["job"] for row in rows) == [1, 2]


@pytest.mark.parametrize(
    ("error", "counted"),
    [
        (ray.exceptions.RayActorError(), 1),
        (ray.exceptions.ActorUnschedulableError("Its placement group was removed."), 1),
        (ray.exceptions.RayTaskError("train", "", KeyError()), 5),
    ],
)
def test_losses_in_quick_succession_count_once_and_exceptions_each_time(tmp_path, error, counted):
    trial = Trial("any", stub=True, storage=None)
    trial.storage = SimpleNamespace(trial_driver_staging_path=str(tmp_path))
    monitor = Monitor(None, {}, None, None)
    for _ in range(5):
        trial.handle_error(error)
        monitor.on_trial_recover(0, [], trial)
    assert trial.num_failures == counted
