"""Wire formats, to and from the values of `core`. They translate and decide nothing."""
