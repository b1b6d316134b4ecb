"""Forecasts, backtests and graphs, as text and as plots."""
