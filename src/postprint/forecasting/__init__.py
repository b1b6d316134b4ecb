"""Methods that forecast time series."""
