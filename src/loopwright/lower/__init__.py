"""Passes from code to code, which decide all that the emitter prints. `passes.py` lists them."""
