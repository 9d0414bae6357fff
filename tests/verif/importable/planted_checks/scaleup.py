from tepin_verif.benches import scaleup, scaleup_faults
from tepin_verif.benches.stimulus.packets import System

from .means import Pin, at_once, forge, misread, planted, plays, when


def sends_requests(test):
    plays(test, System(0, 1), *(test.outgoing("request", peer=1) for _ in range(4)))


@planted(scaleup.Traffic, "a response has waited while the port took 3 requests")
def starved_response(test):
    sends_requests(test)
    test.rig.from_mesh["response"].valid = Pin(lambda: 1)


@planted(scaleup.Window, "2 requests hold a place in a window of 1")
def overfull_window(test):
    test.context.wires.hooks.insert(0, lambda: test.rig.held > 1 and setattr(test.rig, "window", 1))


@planted(scaleup.Traffic, "mac_tx_tvalid fell in the midst of a frame")
def gap_in_a_frame(test):
    sends_requests(test)
    port = test.rig.mac_tx
    when(test, lambda: port.transfers, lambda: setattr(port, "valid", Pin(lambda: 0)))


@planted(scaleup.Traffic, "the port has taken no request for the frame")
def needless_frame(test):
    sends_requests(test)
    test.rig.from_mesh["request"].listeners.clear()


@planted(scaleup.Traffic, "no frame is to be passed on")
def needless_packet(test):
    at_once(test, lambda: forge(test.rig.to_mesh["request"]))


@planted(scaleup_faults.Corrupt, "fault_cause is still 0 after LINK_CORRUPT")
def unreported_fault(test):
    misread(test.rig.fault, "cause", lambda _: 0)


@planted(scaleup.OutsideMac, "the MAC made")
def frame_that_the_mac_changes(test):
    test.rig.transmitted = lambda frame: test.rig.in_the_mac.append(frame[::-1])
