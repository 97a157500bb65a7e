"""`ctxstream rescale`: moves each key's state to its partition after partitions were added.

The manifests keep the old partition count until the last transaction, so workers refuse to start
after an interruption, and a second run continues from what is committed.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from ctxstream.errors import CtxstreamError
from ctxstream.settings import Settings
from ctxstream.state.changelog_format import MANIFEST, encode_json_record
from ctxstream.worker.admin.key_mover import KeyMover
from ctxstream.worker.admin.key_routes import plan_routes
from ctxstream.worker.admin.state_editor import StateEditor
from ctxstream.worker.resume_validation import check_input_topic


def rescale_state(settings: Settings, partitioner: str | None) -> Iterator[str]:
    """Move the keys, and yield output lines. See `plan_routes` for `partitioner`."""
    with StateEditor.open(settings) as editor:
        stored, new_count = editor.stored, editor.stored.input.partitions
        stored.state = stored.cluster.add_partitions(stored.state, new_count)
        partitions = list(stored.iter_partitions(all_keys=True))[:new_count]
        manifests = [manifest for each in partitions if (manifest := each.manifest)]
        if not manifests:
            raise CtxstreamError(f"the group {settings.group_id} has no state")
        oldest = min(manifests, key=lambda manifest: manifest.partition_count)
        if oldest.partition_count == new_count:
            yield f"the state already matches the {new_count} partitions of {stored.input.name}"
            return
        check_input_topic(oldest, stored.input)
        mover = KeyMover(editor, partitions, oldest)
        name, routes = plan_routes(
            mover.find_routes(), oldest.partition_count, new_count, partitioner
        )
        yield f"from {oldest.partition_count} to {new_count} partitions; partitioner: {name}"
        mover.apply_routes(routes)
        with editor.open_transaction():
            for partition in partitions:
                manifest = replace(partition.manifest or oldest, partition_count=new_count)
                records = [encode_json_record(MANIFEST, manifest)]
                editor.write_records(partition, records, partition.checkpoint)
        yield f"moved {len(routes)} keys, after processing {mover.processed_count} unread records"
