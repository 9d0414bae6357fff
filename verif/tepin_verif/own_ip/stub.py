"""The shell of an IP: its pins, for a user to fill in."""

from tepin_spec.config import ChipConfig, describe
from tepin_spec.errors import InputError
from tepin_spec.ports import IPS, Channel, Pin, channels

_RULES = {"stream": "PORT-2", "pulse": "PORT-3", "level": "PORT-3"}


def stub_of(ip: str, config: ChipConfig, prefix: str) -> str:
    """Verilog-2005 that holds every output low, and passes `verilator --lint-only -Wall`."""
    if ip not in IPS:
        raise InputError(f"the IP must be one of {', '.join(IPS)}, not {ip!r}")
    if not (prefix.isascii() and prefix.isidentifier()):
        raise InputError(
            f"the prefix must be a letter and more letters, digits or underscores, not {prefix!r}"
        )
    clocking = [Pin("clk", 1, False), Pin("rst", 1, False)]
    groups = {"The rising edge, and a synchronous reset that is active high (PORT-1)": clocking}
    groups |= {_title(channel): list(channel.pins()) for channel in channels(ip, config).values()}
    pins = [pin for group in groups.values() for pin in group]
    ports = ",\n\n".join(
        f"    // {title}\n" + ",\n".join(map(_declaration, group)) for title, group in groups.items()
    )
    outputs = "".join(f"  assign {pin.name} = {pin.width}'d0;\n" for pin in pins if pin.output)
    inputs = ",\n".join(f"    {pin.name}" for pin in pins if not pin.output)
    return f"""\
// The {ip} of the {describe(config)} chip. spec/ports.md gives the protocols of its pins. To test it:
//   tepin sim {ip} --config CHIP --replace {ip}=files.f

module {prefix}{ip} (
{ports}
);

{outputs}
  // Take each input off this list as you use it.
  wire unused_inputs = &{{
{inputs}
  }};

endmodule
"""


def _title(channel: Channel) -> str:
    return f"{channel.name}: a {channel.kind} {'out' if channel.output else 'in'} ({_RULES[channel.kind]})"


def _declaration(pin: Pin) -> str:
    bits = f"[{pin.width - 1}:0]" if pin.width > 1 else ""
    return f"    {'output' if pin.output else 'input':6} wire {bits:8} {pin.name}"
