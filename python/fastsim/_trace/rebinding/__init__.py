"""Runs a user's function against stand-ins for everything outside it.

NumPy's protocols do not reach `np.array([...])`, `math.sin` or `max`, so each function is cloned with its globals,
cells and builtins rebound. The stand-ins record every read in the watch and refuse every write, so tracing neither
misses a value that may change nor disturbs the user's objects. No module is patched.
"""
