"""From a table to series on a regular grid; the model file; and the demo's series."""
