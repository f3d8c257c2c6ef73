"""Readers of what the real TensorBoard and W&B clients write."""

import struct

from tensorboardX.proto.event_pb2 import Event
from wandb.proto.wandb_internal_pb2 import Record


def tensorboard_events(folder):
    for path in sorted(folder.glob("tensorboard/*")):
        data = path.read_bytes()
        while data:  # A length, its checksum, the event, its checksum.
            (size,) = struct.unpack_from("<Q", data)
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


def wandb_records(folder):
    """W&B writes LevelDB's log format: 32 KiB blocks of fragments, after a 7-byte file header."""
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, position, record = path.read_bytes(), 7, b""
        while position + 7 <= len(data):
            if (left := -position % 32768) and left < 7:
                position += left
            _, size, kind = struct.unpack_from("<IHB", data, position)
            record, position = (
                record + data[position + 7 : position + 7 + size],
                position + 7 + size,
            )
            if kind in (1, 4):
                yield Record.FromString(record)
                record = b""
