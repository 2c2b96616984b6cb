"""How good one model is. A run's report and `cachedsum evaluate` both show this.

`estimates` turns influence values into intervals; `discrimination`, `calibration`, `thresholds` and `alerts` compute
the figures; `assessment` applies them to a model, its rivals and the subgroups; `headline`, `tables` and `figures`
present them.
"""
