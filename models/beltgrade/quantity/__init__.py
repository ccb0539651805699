"""Learning a number that a lab reports, such as percent broken. See docs/guides/quantities.md."""
