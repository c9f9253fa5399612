"""Frames, arrays, files and Dask as batches of rows, and running a reduction over them."""
