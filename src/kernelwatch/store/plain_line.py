"""Evidence in format 1: a line holds one record, whole."""

import math
from typing import Any

import msgspec

from kernelwatch.model.record import Record


def as_record(data: dict[str, Any]) -> Record:
    """Raises ValueError if the data is no record. Unknown keys are ignored."""
    if isinstance(data.get("calls"), float):
        # Release 0.1.0 stored whatever a `track_` method gave as its "number".
        data["calls"] = int(data["calls"]) if math.isfinite(data["calls"]) else None
    try:
        record = msgspec.convert(data, Record)
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(f"not an evidence record ({error})") from error
    work = record.bytes_moved or 0, record.flops or 0, record.tokens_per_step or 0
    seconds = (launch.seconds or 0 for launch in record.launches or ())
    numbers = (record.started_at, *work, *seconds), *record.values.values()
    if not all(all(map(math.isfinite, each)) for each in numbers):
        raise ValueError("a number is not finite")
    return record
