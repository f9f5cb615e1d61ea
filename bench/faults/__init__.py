"""Faults to plant for planted_faults.py."""
