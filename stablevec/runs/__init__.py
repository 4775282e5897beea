"""The runs that commit. `job.py` has the shape that they share."""
