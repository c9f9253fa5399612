"""Vector and double-double arithmetic, and the kernels built on them. Arrays only: no names, no data sources."""
