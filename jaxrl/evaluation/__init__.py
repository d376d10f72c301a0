"""Scores, matches, solved positions and statistics."""
