// Makes an L1 request for each flit of some payloads, row by row (NET-7), and counts the answers.
module flit_walker #(
    parameter [15:0] WORDS = 4  // in a flit
) (
    input  wire        clk,
    input  wire        rst,

    // These hold from `start` until `busy` falls. No count is zero.
    input  wire        start,
    input  wire [31:0] base,
    input  wire [31:0] stride,    // bytes from one row to the next
    input  wire [15:0] pitch,     // words from one payload to the next
    input  wire [15:0] payloads,
    input  wire [15:0] rows,
    input  wire [15:0] columns,

    output wire        valid,
    input  wire        ready,
    output wire [31:0] address,
    output wire [6:0]  size,
    input  wire        answered,
    output wire        busy       // a request is still to be made or answered
);

  reg        walking;
  reg [8:0]  unanswered;
  reg [15:0] payload, row, column;
  reg [31:0] payload_address, row_address;

  wire [15:0] words_left   = columns - column;
  wire        ends_row     = words_left <= WORDS;
  wire        ends_payload = ends_row && row == rows - 16'd1;
  wire        ends_walk    = ends_payload && payload == payloads - 16'd1;
  wire [31:0] next_payload = payload_address + {14'd0, pitch, 2'd0};
  wire        taken        = valid && ready;

  // The count rises only when a request is taken, so it never withdraws one (PORT-2).
  assign valid   = walking && !unanswered[8];
  assign address = row_address + {14'd0, column, 2'd0};
  assign size    = {ends_row ? words_left[4:0] : WORDS[4:0], 2'd0};
  assign busy    = walking || unanswered != 9'd0;

  always @(posedge clk) begin
    if (rst) begin
      walking    <= 1'b0;
      unanswered <= 9'd0;
    end else begin
      walking    <= start || (walking && !(taken && ends_walk));
      unanswered <= unanswered + {8'd0, taken} - {8'd0, answered};
    end
  end

  always @(posedge clk) begin
    if (start) begin
      {payload, row, column}         <= 48'd0;
      {payload_address, row_address} <= {base, base};
    end else if (taken && ends_payload) begin
      {payload, row, column}         <= {payload + 16'd1, 32'd0};
      {payload_address, row_address} <= {next_payload, next_payload};
    end else if (taken && ends_row) begin
      {row, column} <= {row + 16'd1, 16'd0};
      row_address   <= row_address + stride;
    end else if (taken) begin
      column <= column + WORDS;
    end
  end

endmodule
