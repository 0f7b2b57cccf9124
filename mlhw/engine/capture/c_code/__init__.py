"""Building C for this CPU: the compiler, the kernel for matrix products, and code that is written from a tape."""
