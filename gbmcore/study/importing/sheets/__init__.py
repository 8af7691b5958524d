"""Parsing CSV files and workbooks, and importing each in one transaction."""
