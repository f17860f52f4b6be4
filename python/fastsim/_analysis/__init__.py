"""Steady states and linear models of a whole diagram."""
