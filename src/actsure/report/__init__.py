"""The output directory, the HTML report and its figures."""
