from tepin_verif.benches import network

from .means import forge, planted, plays, when


@planted(network.Collectives, "and the reference gives nothing")
def needless_flit(test):
    plays(test)
    when(test, lambda: True, lambda: forge(test.rig.members[0].down))
