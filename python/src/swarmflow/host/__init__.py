"""Programs that set a host up, and check it. They need Python 3.10 and its standard library alone."""
