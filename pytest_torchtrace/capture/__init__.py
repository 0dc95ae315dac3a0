"""The only code that imports torch or triton, or knows their private names."""
