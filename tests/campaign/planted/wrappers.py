"""Wraps IPs in Verilog that holds every fault at once. The environment picks one, so one build serves all."""

import re

from tepin_spec.isa import Collective
from tepin_spec.ports import channels

FAULT_VARIABLE, PATTERN_VARIABLE = "PLANTED_TAMPER", "PLANTED_PATTERN"

_CHOICE = "\n".join(
    rf'reg [63:0] {name}; initial {name} = $c64("std::strtoull(std::getenv(\"{variable}\"), nullptr, 10)");'
    for name, variable in (("fault", FAULT_VARIABLE), ("pattern", PATTERN_VARIABLE))
)

_VECTOR = """
reg [7:0] in_flight;
reg isolated;
wire admits = in_flight == 0 || !(isolated || isolates);
always @(posedge clk) begin
  in_flight <= rst ? 0 : in_flight + (cmd_valid && cmd_ready) - done_valid;
  if (rst || inner_cmd_valid) isolated <= !rst && isolates;
end
function [511:0] made_odd(input [511:0] words);
  integer at;
  begin
    made_odd = words;
    for (at = 0; at < 512; at = at + 32) made_odd[at] = |words[at +: 32];
  end
endfunction
"""

# Fetched lines are kept until the L1 writes them back, and so outlive a flush (MEM-5).
_L1 = """
reg [31:0] asked [0:65535];
reg [31:0] kept_addresses [0:4095];
reg [511:0] kept_lines [0:4095];
reg [4095:0] kept;
wire [31:0] answered = asked[hbm0_rid];
wire [11:0] place = answered[17:6];
wire is_kept = kept[place] && kept_addresses[place] == answered;
wire [511:0] kept_data = kept_lines[place];
always @(posedge clk)
  if (rst) kept <= 0;
  else if (fault != 0) begin
    if (hbm0_arvalid && hbm0_arready) asked[hbm0_arid] <= hbm0_araddr;
    if (hbm0_rvalid && hbm0_rready && !kept[place]) begin
      kept[place] <= 1;
      kept_addresses[place] <= answered;
      kept_lines[place] <= hbm0_rdata;
    end
    if (hbm0_awvalid && kept_addresses[hbm0_awaddr[17:6]] == hbm0_awaddr) kept[hbm0_awaddr[17:6]] <= 0;
  end
"""

# Follows the headers and payloads of rank 1 (NET-7, NET-8).
_NETWORK = f"""
localparam WORDS = $bits(up1_data) / 32;
reg [31:0] flits_left;
reg [4:0] operation;
wire in_payload = flits_left != 0;
wire sends = up1_data[4:0] == {Collective.BROADCAST} ? up1_data[63:48] == 1
  : up1_data[4:0] < {Collective.BARRIER};
always @(posedge clk)
  if (rst) flits_left <= 0;
  else if (up1_valid && up1_ready) begin
    if (in_payload) flits_left <= flits_left - 1;
    else begin
      operation <= up1_data[4:0];
      flits_left <= sends ? up1_data[31:16] * ((up1_data[47:32] + WORDS - 1) / WORDS) : 0;
    end
  end
"""

_LOGIC = {"vector": _VECTOR, "l1": _L1, "network": _NETWORK}
_ALWAYS = {"vector": {"cmd_valid": "cmd_valid && admits", "cmd_ready": "inner_cmd_ready && admits"}}


def wrapped(files, config, tampers):
    """A design with every IP wrapped that has a fault. Fault n is `tampers[n - 1]`, and 0 is none."""
    files, numbered = dict(files), dict(enumerate(tampers, 1))
    for place in dict.fromkeys(tamper.at for tamper in tampers):
        ours = {number: tamper for number, tamper in numbered.items() if tamper.at == place}
        if place == "links" and "tepin_top.v" in files:
            top = _renamed(files["tepin_top.v"], "tepin_network", "planted_links")
            files["tepin_top.v"] = top + _wrapper("planted_links", "tepin_network", "network", config, ours)
        # Inside a slice, the units' modules have a suffix.
        for module in (name for name in (f"tepin_{place}", f"tepin_{place}_unit") if f"{name}.v" in files):
            sound = _renamed(files[f"{module}.v"], module, f"sound_{place}")
            files[f"{module}.v"] = sound + _wrapper(module, f"sound_{place}", place, config, ours)
    return files


def _renamed(text, old, new):
    text, count = re.subn(rf"^(module | +){old}\b", rf"\1{new}", text, flags=re.MULTILINE)
    assert count == 1, f"expected {old} once, and found it {count} times"
    return text


def _wrapper(module, inner, ip, config, tampers):
    pins = [pin for channel in channels(ip, config).values() for pin in channel.pins()]
    unknown = {name for tamper in tampers.values() for name in tamper.pins} - {pin.name for pin in pins}
    assert not unknown, f"{ip} has no pins {unknown}"
    ports = ", ".join(f"{'output' if pin.output else 'input'} [{pin.width - 1}:0] {pin.name}" for pin in pins)
    isolates = " || ".join(f"fault == {number} && ({each.isolates})" for number, each in tampers.items())
    lines = [f"module {module}(input clk, input rst, {ports});", _CHOICE, f"wire isolates = {isolates};"]
    lines += (f"wire [{pin.width - 1}:0] inner_{pin.name};" for pin in pins)
    lines.append(_LOGIC.get(ip, ""))
    for pin in pins:
        source, target = (f"inner_{pin.name}", pin.name)[:: 1 if pin.output else -1]
        choices = "".join(
            f"fault == {number} ? ({tamper.pins[pin.name]}) : "
            for number, tamper in tampers.items()
            if pin.name in tamper.pins
        )
        lines.append(f"assign {target} = {choices}{_ALWAYS.get(ip, {}).get(pin.name, source)};")
    connections = ", ".join(f".{pin.name}(inner_{pin.name})" for pin in pins)
    return "\n".join(("", *lines, f"{inner} inner(.clk(clk), .rst(rst), {connections});", "endmodule", ""))
