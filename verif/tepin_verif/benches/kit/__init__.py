"""The parts that every bench is made of. They run inside the simulator."""
