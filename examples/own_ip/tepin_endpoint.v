// A slice's end of its collective link (spec/collectives.md), as small as it can plainly be.
//
// The generated endpoint sends its payload at once, through buffers. This one has no buffer, and reads
// nothing until the network has answered its header. So its latency differs, and its results do not.
//
// Tepin defines the TEPIN_ macros from the chip's configuration.
module tepin_endpoint #(
    parameter        FLIT_BYTES = `TEPIN_LINK_BYTES_PER_CYCLE,
    parameter [15:0] GROUPS     = `TEPIN_GROUPS,
    parameter [15:0] GROUP_SIZE = `TEPIN_SLICES_PER_GROUP
) (
    input  wire                    clk,
    input  wire                    rst,
    input  wire [7:0]              slice_index,

    // The core (PORT-7, PORT-12)
    input  wire                    cmd_valid,
    output wire                    cmd_ready,
    input  wire [6:0]              cmd_op,
    input  wire [15:0]             cmd_m,
    input  wire [15:0]             cmd_n,
    input  wire [15:0]             cmd_k,
    input  wire [31:0]             cmd_d_address,
    input  wire [31:0]             cmd_d_stride,
    input  wire [31:0]             cmd_a_address,
    input  wire [31:0]             cmd_a_stride,
    output wire                    done_valid,
    output reg  [3:0]              done_cause,
    output wire                    unit_starved,
    output wire                    gate_enable,

    // The L1 (PORT-4, PORT-5)
    output wire                    read_req_valid,
    input  wire                    read_req_ready,
    output wire [31:0]             read_req_address,
    output wire [6:0]              read_req_size,
    output wire                    read_req_stream,
    input  wire                    read_resp_valid,
    output wire                    read_resp_ready,
    input  wire [8*FLIT_BYTES-1:0] read_resp_data,
    input  wire                    read_resp_error,
    output wire                    write_req_valid,
    input  wire                    write_req_ready,
    output wire [31:0]             write_req_address,
    output wire [6:0]              write_req_size,
    output wire [8*FLIT_BYTES-1:0] write_req_data,
    input  wire                    write_resp_valid,
    input  wire                    write_resp_error,

    // The link (NET-7)
    output wire                    up_valid,
    input  wire                    up_ready,
    output reg  [8*FLIT_BYTES-1:0] up_data,
    input  wire                    down_valid,
    output wire                    down_ready,
    input  wire [8*FLIT_BYTES-1:0] down_data
);

  `include "encodings.vh"

  localparam [15:0] WORDS = FLIT_BYTES / 4;
  localparam [2:0] IDLE = 3'd0, HEADER = 3'd1, STATUS = 3'd2, PAYLOAD = 3'd3, FINISH = 3'd4, DEAD = 3'd5;

  reg [2:0] state;

  // The command, with zero for what its operation does not use (NET-4).
  reg [1:0]  scope;
  reg [4:0]  operation;
  reg [15:0] m, n, k;
  reg [31:0] d_address, d_stride, a_address, a_stride;

  wire uses_shape = cmd_op[4:0] != BARRIER && cmd_op[4:0] != HALT;
  wire uses_k     = cmd_op[4:0] == ALLGATHER || cmd_op[4:0] == BROADCAST;

  always @(posedge clk) begin
    if (cmd_valid && cmd_ready) begin
      {scope, operation}    <= cmd_op;
      {m, n}                <= uses_shape ? {cmd_m, cmd_n} : 32'd0;
      k                     <= uses_k ? cmd_k : 16'd0;
      {d_address, d_stride} <= {cmd_d_address, cmd_d_stride};
      {a_address, a_stride} <= {cmd_a_address, cmd_a_stride};
    end
  end

  // Who sends and receives what (NET-1, NET-8, NET-9).
  wire [15:0] members  = scope == GROUP ? GROUP_SIZE : GROUPS * GROUP_SIZE;
  wire [15:0] rank     = scope == GROUP ? {8'd0, slice_index} % GROUP_SIZE : {8'd0, slice_index};
  wire        receives = m != 16'd0 && n != 16'd0;
  wire        sends    = receives && (operation != BROADCAST || rank == k);
  wire        answered = state == STATUS && down_valid;
  wire        matched  = answered && !down_data[0];

  wire reading, writing, write_due;

  flit_walker #(.WORDS(WORDS)) reader (
      .clk(clk), .rst(rst), .start(matched && sends),
      .base(a_address), .stride(a_stride), .pitch(16'd0), .payloads(16'd1), .rows(m), .columns(n),
      .valid(read_req_valid), .ready(read_req_ready), .address(read_req_address), .size(read_req_size),
      .answered(read_resp_valid && read_resp_ready), .busy(reading)
  );

  flit_walker #(.WORDS(WORDS)) writer (
      .clk(clk), .rst(rst), .start(matched && receives),
      .base(d_address), .stride(d_stride), .pitch(k), .payloads(operation == ALLGATHER ? members : 16'd1),
      .rows(m), .columns(n),
      .valid(write_due), .ready(down_valid && write_req_ready),
      .address(write_req_address), .size(write_req_size),
      .answered(write_resp_valid), .busy(writing)
  );

  // Up go the header and then the L1's answers, whose spare words are already zero (PORT-4).
  assign read_req_stream = 1'b0;
  assign read_resp_ready = up_ready;
  assign up_valid        = state == HEADER || read_resp_valid;

  always @* begin
    up_data = 0;
    if (state == HEADER) up_data[63:0] = {k, n, m, 9'd0, scope, operation};
    else if (!read_resp_error) up_data = read_resp_data;
  end

  // Down come the status and then the results, whether or not `up` is stalled (NET-10).
  assign write_req_valid = write_due && down_valid;
  assign write_req_data  = down_data;
  assign down_ready      = state == STATUS || (write_due && write_req_ready);

  always @(posedge clk) begin
    if (rst) state <= IDLE;
    else case (state)
      IDLE:    if (cmd_valid) state <= HEADER;
      HEADER:  if (up_ready) state <= STATUS;
      STATUS:  if (answered) state <= matched ? PAYLOAD : FINISH;
      PAYLOAD: if (!reading && !writing) state <= FINISH;
      FINISH:  state <= done_cause == COLLECTIVE_MISMATCH ? DEAD : IDLE;
      default: state <= DEAD;  // until reset (NET-9)
    endcase
  end

  wire access_failed = (read_resp_valid && read_resp_error) || (write_resp_valid && write_resp_error);

  always @(posedge clk) begin
    if (answered) done_cause <= matched ? NO_ERROR : COLLECTIVE_MISMATCH;
    else if (access_failed) done_cause <= BUS_ERROR;
  end

  assign cmd_ready    = state == IDLE;
  assign done_valid   = state == FINISH;
  assign unit_starved = (reading && !read_resp_valid) || (write_req_valid && !write_req_ready);
  assign gate_enable  = rst || cmd_valid || (state != IDLE && state != DEAD);

endmodule
