"""Taking the heads that lc0 does not run by default out of a `Weights` message.

Trainers leave all sorts there: stubs of two outputs, a head in a field that the schema later gave to a map, and a
"future" head that lc0 never knew. None of it may refuse a net.
"""

from typing import Any

from lcnet.errors import LcnetError
from lcnet.formats.protobuf.schema import CLASSES
from lcnet.net.validation import MAX_HEADS


def detach_other_heads(weights: Any) -> list[Any]:
    """Leave only the first policy head and value head. Each other is returned in a `Weights` message of its own."""
    others = []
    for kind in ("policy_heads", "value_heads"):
        container = getattr(weights, kind)
        heads = [
            (field.name, head)
            for field, value in container.ListFields()
            if field.message_type.name != "Layer"
            for head in (value if field.name.endswith("_map") else [value])
        ]
        if len(heads) > MAX_HEADS:
            raise LcnetError(f"weights.{kind}: the net has {len(heads):,} of these, and the limit is {MAX_HEADS}")
        for name, head in heads[1:]:
            others.append(alone := CLASSES["Weights"]())
            place = getattr(getattr(alone, kind), name)
            (place.add() if name.endswith("_map") else place).CopyFrom(head)
        for name, _ in heads[1:]:
            if name == heads[0][0]:  # The first head is the first of this list.
                del getattr(container, name)[1:]
            else:
                container.ClearField(name)
    if weights.future_head:
        others.append(CLASSES["Weights"](future_head=weights.future_head))
    return others
