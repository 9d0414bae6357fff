"""The remote unit's monitor and scoreboard (GEN-9 to GEN-11, PORT-7)."""

from tepin_refmodel import remote
from tepin_refmodel.memory import Region
from tepin_refmodel.packet import Packet
from tepin_spec.isa import RemoteOp
from tepin_spec.packets import Kind

from ..stimulus.remote import name_of
from . import base
from .memory import Access, first_difference
from .packets import describe
from .ports import Fields
from .remote import RemoteRig, Service, Work, claims_of, requester


def _holds(region: Region, access: Access) -> bool:
    """Whether the access lies in one run."""
    offset = access.address - region.address
    if region.empty or offset < 0:
        return False
    row = min(offset // region.stride, region.rows - 1) if region.stride else 0
    return offset - row * region.stride + access.size <= region.size


class RemoteMonitor(base.Monitor):
    """Gives each access and packet to its command or request. Publishes requests, and both when they end."""

    rig: RemoteRig

    def connect_phase(self) -> None:
        rig = self.rig
        rig.cmd.listeners.append(self._commanded)
        rig.l1.listeners.append(self._accessed)
        rig.request_tx.listeners.append(self._requested)
        rig.response_rx.listeners.append(lambda fields: rig.work[0].responses.append(Packet(**fields)))
        rig.request_rx.listeners.append(lambda fields: rig.serving.append(Service(Packet(**fields))))
        rig.response_tx.listeners.append(self._responded)
        rig.done.listeners.append(self._done)

    def _commanded(self, _: Fields) -> None:
        next(work for work in self.rig.work if work.taken is None).taken = self.context.wires.cycle

    def _requested(self, fields: Fields) -> None:
        request, work = Packet(**fields), self.rig.work
        if not work or work[0].taken is None or work[0].sent == len(work[0].requests):
            self.refuse(f"no command is at a point to send the {describe(request)} (GEN-10)")
        self.ap.write(request)
        work[0].sent += 1
        self.rig.answer(request)

    def _accessed(self, access: Access) -> None:
        if access.stream:
            self.refuse(f"the {access} has stream = 1, which no command carries (PORT-4)")
        for service in self.rig.serving:
            request = service.request
            if access.write == (request.kind != Kind.GET) and _holds(
                Region(request.address, 0, 1, request.size), access
            ):
                self._served(service, access)
                return
        for work in self.rig.work:
            command = work.copy.command
            if (
                work.taken is not None
                and access.write == (command.op == RemoteOp.GET)
                and _holds(remote.local_region(command), access)
            ):
                work.accesses.append(access)
                return
        self.refuse(f"the {access} is outside the regions (TILE-4) of every command and request")

    def _served(self, service: Service, access: Access) -> None:
        if not access.write:
            return
        service.accesses.append(access)
        if (flag := service.request).kind != Kind.FLAG:
            return
        if access.size != flag.size:
            self.refuse(f"the {access} changes part of a flag (GEN-4)")
        for other in self.rig.serving:
            put = other.request
            if other is not service and requester(put) == requester(flag) and other.written < put.size:
                self.refuse(f"the flag's {access} came before the answer to the {describe(put)} (GEN-9)")

    def _responded(self, fields: Fields) -> None:
        response, rig = Packet(**fields), self.rig
        target = response.chip, response.slice
        at = next((at for at, each in enumerate(rig.serving) if requester(each.request) == target), None)
        if at is None:
            self.refuse(f"no request is waiting for the {describe(response)} (GEN-9)")
        service = rig.serving.pop(at)
        service.response = response
        self.ap.write(service)
        rig.unserved -= 1
        rig.claims.subtract(claims_of(service.request))

    def _done(self, fields: Fields) -> None:
        rig = self.rig
        if not rig.work or rig.work[0].taken in (None, self.context.wires.cycle):
            self.refuse("done came for no command (PORT-3, PORT-7)")
        work = rig.work.popleft()
        work.cause = fields["cause"]
        self.ap.write(work)
        rig.claims.subtract(work.claims)


class RemoteScoreboard(base.Scoreboard):
    rig: RemoteRig

    def write(self, seen: Packet | Service | Work) -> None:
        if isinstance(seen, Packet):
            work = self.rig.work[0]
            if seen != (expected := work.requests[work.sent]):
                self.fail(
                    f"{name_of(work.copy.command)}: request {work.sent} is a {describe(seen)}, "
                    f"and the reference sends a {describe(expected)} (GEN-10)"
                )
        elif isinstance(seen, Service):
            self._check_service(seen)
        else:
            self._check_command(seen)
        self.compared += 1

    def _check_service(self, service: Service) -> None:
        request, rig = service.request, self.rig
        if service.response != (expected := remote.serve(rig.reference, request)):
            assert service.response
            self.fail(
                f"the unit answers with a {describe(service.response)}, "
                f"and the reference with a {describe(expected)} (GEN-9, GEN-11)"
            )
        if request.kind == Kind.GET:
            return
        if service.written != request.size:
            self.fail(f"the {describe(request)} was answered with {service.written} bytes written (GEN-9)")
        if difference := self._difference([(request.address, request.size)]):
            self.fail(f"after the {describe(request)}, {difference}")

    def _check_command(self, work: Work) -> None:
        command, name = work.copy.command, name_of(work.copy.command)
        if len(work.responses) < len(work.requests):
            self.fail(
                f"{name}: done came after {len(work.responses)} of {len(work.requests)} responses (PORT-7)"
            )
        if late := next((access for access in work.accesses if not access.answered), None):
            self.fail(f"{name}: done came before the answer to the {late} (PORT-7)")
        cause = remote.receive(self.context.config, self.rig.reference, command, work.responses)
        self.expect(f"{name}: the cause (GEN-2)", work.cause, cause or work.read_cause)
        if command.op == RemoteOp.GET:
            written = sum(access.size for access in work.accesses)
            self.expect(f"{name}: the bytes written (GEN-10)", written, command.m * command.n)
            if difference := self._difference(remote.local_region(command).runs()):
                self.fail(f"{name}: {difference}")

    def _difference(self, runs: list[tuple[int, int]]) -> str | None:
        return first_difference(self.rig.memory.read, self.rig.reference.memory.read, runs)
