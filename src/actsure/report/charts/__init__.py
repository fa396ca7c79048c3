"""Vega-Lite specifications, shared by the HTML report, notebooks and saved figures."""
