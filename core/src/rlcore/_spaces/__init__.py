"""Conversions between Gymnasium spaces and the columns that networks use."""
