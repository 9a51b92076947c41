"""What a scan plans to do. No test here starts Ray."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cracksys.errors import Unfinished
from cracksys.scanning.listing_diff import RowChange
from cracksys.scanning.planner import MAX_SHARD_SIZE, ScanPlanner, compute_shard_size
from cracksys.storage.listing import LISTING_SCHEMA
from cracksys.tables.scan_output import ScanOutput
from cracksys.tables.schema import CRACKS, PHOTOS

CHANGE_TYPES = ("unchanged", "modified", "unavailable", "removed", "new")


def plan_scan(output, version_by_path, temp_directory, **options):
    """Return the planned paths by shard index, and the number of removed files."""
    rows = [
        {"path": path, "size": 1, "version": version, "archived": False} for path, version in version_by_path.items()
    ]
    listing = [pa.Table.from_pylist(rows, LISTING_SCHEMA)]
    with ScanPlanner(output, listing, temp_directory, shard_size=7, **options) as planner:
        shard_tasks = planner.take_all_tasks()
        removed_count = sum(len(update.get_paths(RowChange.REMOVE)) for update in planner.iter_shard_updates())
    paths_by_shard = {task.shard_index: task.read_listing()["path"].to_pylist() for task in shard_tasks}
    assert len(paths_by_shard) == len(shard_tasks)
    return paths_by_shard, removed_count


@settings(max_examples=15)
@given(st.lists(st.sampled_from(CHANGE_TYPES), max_size=30), st.sampled_from([3, 1000]))
def test_planner_plans_each_changed_file_once_in_its_shard_for_any_partition_size(
    tmp_path_factory, changes, paths_per_partition
):
    change_by_path = {f"{index}.jpg": change for index, change in enumerate(["unchanged", *changes])}
    output = ScanOutput(str(tmp_path_factory.mktemp("out")))
    temp_directory = tmp_path_factory.mktemp("temp")
    old_versions = {path: "1" for path, change in change_by_path.items() if change != "new"}
    first_plan, _ = plan_scan(output, old_versions, temp_directory)
    for shard_index, paths in first_plan.items():
        statuses = ["unavailable" if change_by_path[path] == "unavailable" else "ok" for path in paths]
        rows = [
            {"path": path, "size_bytes": 1, "file_version": "1", "status": status}
            for path, status in zip(paths, statuses, strict=True)
        ]
        output.write_shard(shard_index, pa.Table.from_pylist(rows, PHOTOS), CRACKS.empty_table())
    new_versions = {
        path: "2" if change == "modified" else "1" for path, change in change_by_path.items() if change != "removed"
    }

    second_plan, removed_count = plan_scan(
        output, new_versions, temp_directory, paths_per_partition=paths_per_partition
    )

    planned_paths = [path for paths in second_plan.values() for path in paths]
    assert sorted(planned_paths) == sorted(path for path in new_versions if change_by_path[path] != "unchanged")
    assert removed_count == changes.count("removed")
    new_paths = [path for path, change in change_by_path.items() if change == "new"]
    for shard_index, paths in second_plan.items():
        assert set(paths) <= set(first_plan.get(shard_index, new_paths))


def test_has_tasks_raises_the_error_of_the_listing(tmp_path):
    def list_files():
        yield LISTING_SCHEMA.empty_table()
        raise Unfinished("the listing failed")

    with (
        ScanPlanner(ScanOutput(str(tmp_path / "out")), list_files(), tmp_path) as planner,
        pytest.raises(Unfinished, match="the listing failed"),
    ):
        planner.has_tasks()


@pytest.mark.parametrize(("shard_index", "expected_size"), [(0, 32), (3, 32), (4, 64), (10**6, MAX_SHARD_SIZE)])
def test_compute_shard_size_doubles_up_to_the_maximum(shard_index, expected_size):
    assert compute_shard_size(shard_index) == expected_size
