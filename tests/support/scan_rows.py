"""The rows of a scan, for comparing one output with another."""

from operator import itemgetter

from cracksys.tables.scan_output import ScanOutput


def read_scan_rows(location):
    """Return the sorted photo rows and crack rows at `location`, including those of inconsistent shards."""
    output = ScanOutput(str(location))
    shard_indices = {*output.list_shard_indices("photos"), *output.list_shard_indices("cracks")}
    shards = [output.read_shard(shard_index) for shard_index in sorted(shard_indices)]
    photo_rows = [row for shard in shards for row in shard.photos.to_pylist()]
    crack_rows = [row for shard in shards for row in shard.cracks.to_pylist()]
    return sorted(photo_rows, key=itemgetter("path")), sorted(crack_rows, key=itemgetter("crack_id"))
