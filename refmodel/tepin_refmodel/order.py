"""Which instructions release and acquire (GEN-5)."""

from tepin_spec.isa import Collective, RemoteOp, Unit

from .collective import split_op
from .core import Event, Issue, Wait


def _is_barrier(event: Event) -> bool:
    return (
        isinstance(event, Issue)
        and event.command.unit == Unit.COLLECTIVE
        and split_op(event.command.op)[1] == Collective.BARRIER
    )


def _is_put_flag(event: Event) -> bool:
    return (
        isinstance(event, Issue)
        and event.command.unit == Unit.REMOTE
        and event.command.op == RemoteOp.PUT_FLAG
    )


def releases(event: Event) -> bool:
    """Whether it starts only after every older instruction of the slice has finished."""
    return _is_put_flag(event) or _is_barrier(event)


def acquires(event: Event) -> bool:
    """Whether no younger instruction starts before it has finished."""
    return isinstance(event, Wait) or _is_barrier(event)
