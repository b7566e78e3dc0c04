"""The TensorBoard events of a run's log. A step that is logged again replaces those from it on."""

import json
import struct
from typing import Any

from swarmflow.stages.storage.run_folder import RunFolder
from swarmflow.stages.storage.store import store_of
from swarmflow.v1.tensorboard_pb2 import BoardEvent

type _Line = dict[str, Any]

_TAGS = {
    "loss": "train/loss",
    "gradient_norm": "train/gradient_norm",
    "lr": "train/learning_rate",
    "validation_loss": "validation/loss",
}


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC32C = [_crc_of_byte(byte) for byte in range(256)]


def _with_checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = (crc >> 8) ^ _CRC32C[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _order(line: _Line) -> tuple[int, bool]:
    return line["step"], "validation_loss" in line


def _steps_in(text: str) -> list[_Line]:
    steps: list[_Line] = []
    for line in (json.loads(each) for each in text.split("\n") if each.startswith('{"step":')):
        while steps and _order(steps[-1]) >= _order(line):
            steps.pop()
        steps.append(line)
    return steps


def _write_event_file(folder: RunFolder, part: int, steps: list[_Line]) -> None:
    path = folder.within("tensorboard", f"events.out.tfevents.{part:010}.swarmflow")
    if not steps:
        store_of(path).delete(path)
        return
    events = [BoardEvent(wall_time=steps[0].get("time_ms", 0) / 1000, file_version="brain.Event:2")]
    for line in steps:
        scalars = [
            BoardEvent.Scalar(tag=tag, value=line[key])
            for key, tag in _TAGS.items()
            if line.get(key) is not None
        ]
        summary = BoardEvent.Summary(scalars=scalars)
        events.append(BoardEvent(wall_time=line.get("time_ms", 0) / 1000, step=line["step"], summary=summary))
    records = (event.SerializeToString() for event in events)
    store_of(path).write(
        path, (_with_checksum(struct.pack("<Q", len(each))) + _with_checksum(each) for each in records)
    )


def write_board_events(folder: RunFolder, part: int, text: str) -> None:
    """Writes a logged part's event file, and takes what it replaces out of the earlier ones."""
    steps = _steps_in(text)
    if not steps:
        return
    for earlier in reversed([each for each in folder.log_parts() if each < part]):
        logged = _steps_in(folder.read_log(earlier))
        kept = [line for line in logged if _order(line) < _order(steps[0])]
        if kept != logged:
            _write_event_file(folder, earlier, kept)
        if kept:
            break  # When it was written, those before it lost whatever it replaces.
    _write_event_file(folder, part, steps)
