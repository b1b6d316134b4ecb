"""One entry for each public data set, by the kind of data."""
