"""`Forecaster` and `backtest`, and the fit of several models that both rest on."""
