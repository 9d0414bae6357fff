from tepin_refmodel.packet import Packet
from tepin_refmodel.remote import serve
from tepin_spec.isa import RemoteOp
from tepin_spec.packets import Kind
from tepin_verif.benches import remote
from tepin_verif.benches.kit.memory import SparseMemory
from tepin_verif.benches.kit.remote import Service

from .means import at_once, forge, misread, planted, plays


def copies(test, op):
    plays(test, test.copy(op, (1, 4)))


def serves(test, op, shape=(1, 4)):
    plays(test, test.visits(1, op, shape))


def writes(test):
    return test.context.wires.ports["write_req"]


@planted(remote.Copies, "no command is at a point to send")
def needless_request(test):
    copies(test, RemoteOp.PUT)
    at_once(test, lambda: forge(test.rig.request_tx))


@planted(remote.Copies, "no request is waiting for")
def needless_response(test):
    copies(test, RemoteOp.PUT)
    at_once(test, lambda: forge(test.rig.response_tx))


@planted(remote.Copies, "done came for no command")
def needless_done(test):
    copies(test, RemoteOp.PUT)
    at_once(test, lambda: forge(test.rig.done))


@planted(remote.Copies, "has stream = 1")
def streamed_read(test):
    copies(test, RemoteOp.PUT)
    misread(test.context.wires.ports["read_req"], "stream", lambda _: 1)


@planted(remote.Copies, "done came after 0 of 1 responses")
def done_before_a_response(test):
    copies(test, RemoteOp.PUT)
    test.rig.request_tx.listeners.append(lambda _: forge(test.rig.done))


@planted(remote.Copies, "done came before the answer to the write")
def done_before_a_write(test):
    copies(test, RemoteOp.GET)
    test.rig.l1.listeners.append(lambda _: forge(test.rig.done))


@planted(remote.Copies, "the bytes written")
def short_get(test):
    copies(test, RemoteOp.GET)
    misread(writes(test), "size", lambda size: size - 1)


@planted(remote.Copies, "get M=1 N=4 .* differs")
def wrong_get(test):
    copies(test, RemoteOp.GET)
    misread(writes(test), "data", lambda data: data ^ 1)


@planted(remote.Copies, "after the PUT .* differs")
def wrong_put(test):
    serves(test, RemoteOp.PUT)
    misread(writes(test), "data", lambda data: data ^ 1)


@planted(remote.Copies, "was answered with 0 bytes written")
def early_ack(test):
    serves(test, RemoteOp.PUT)
    test.rig.request_rx.listeners.append(
        lambda fields: forge(test.rig.response_tx, **vars(serve(SparseMemory(), Packet(**fields))))
    )


@planted(remote.Copies, "changes part of a flag")
def torn_flag(test):
    serves(test, RemoteOp.PUT_FLAG, (0, 0))
    misread(writes(test), "size", lambda _: 2)


@planted(remote.Copies, "the flag's write .* came before the answer to the PUT")
def flag_before_its_data(test):
    """The bench believes that a put came before the flag."""
    serves(test, RemoteOp.PUT_FLAG, (0, 0))
    test.rig.request_rx.listeners.insert(
        0, lambda flag: test.rig.serving.append(Service(Packet(**flag | {"kind": Kind.PUT, "address": 0})))
    )
