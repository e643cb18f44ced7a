"""Judging pictures by how well a detector finds the people in them."""
