// From spec/encodings.md. A command's `op` is {scope, operation}.
localparam [4:0] ALLGATHER = 5'd2, BROADCAST = 5'd3, BARRIER = 5'd4, HALT = 5'd31;
localparam [1:0] GROUP = 2'd0;
localparam [3:0] NO_ERROR = 4'd0, BUS_ERROR = 4'd6, COLLECTIVE_MISMATCH = 4'd8;
