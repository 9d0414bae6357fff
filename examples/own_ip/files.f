// An endpoint to put in the place of the generated one:
//   tepin sim endpoint --config tiny --replace endpoint=examples/own_ip/files.f

+incdir+.
flit_walker.v
tepin_endpoint.v
