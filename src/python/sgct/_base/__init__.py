"""Types that every layer uses: the C++ core's interface, basis functions and size limits."""
