"""Compile regression testing for `torch.compile`."""
