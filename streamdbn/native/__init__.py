"""Tools for compiled code: how it is compiled, SIMD lanes, numbers of extended range, and varints."""
