"""Delimited text, workbooks and Parquet files."""
