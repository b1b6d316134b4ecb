"""Methods that make models, signals and data sets smaller."""
