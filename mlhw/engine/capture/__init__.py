"""Record a whole training step once and replay it: a list of kernel calls on the CPU, a graph on CUDA."""
