"""Generated inputs and browser drivers, shared by the benchmarks and the tests."""
