"""Read arrays, data frames and Dask collections as chunks of floating-point rows."""
