"""Reading, counting and pooling on a Spark cluster, by the same kernels as on one machine."""
