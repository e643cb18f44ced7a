"""Stored rows into tables and plots."""
