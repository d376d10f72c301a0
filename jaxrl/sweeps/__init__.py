"""Sweeps: runs whose members differ in their settings, and a fair test of the best."""
