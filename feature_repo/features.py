"""A feature view and a feature service for each space's pages and for each of its poolings.

Run `feast apply` again after a new space or pooling.
"""

from pathlib import Path

from stablevec.feast import definitions

globals().update(definitions("store", repo=Path(__file__).parent))
