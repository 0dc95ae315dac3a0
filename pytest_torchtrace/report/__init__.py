"""Findings in; text, HTML, Markdown and JSON out."""
