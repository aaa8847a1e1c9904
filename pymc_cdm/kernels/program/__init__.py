"""The interpreter of the vector programs to which `ops.native` translates log-densities."""
