"""Evaluation of fusion methods on data sets."""
