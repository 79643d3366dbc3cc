"""OpenPBS and PBS Professional: where they differ from the rest of `pbsfamily`."""
