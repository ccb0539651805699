"""Learning a number that a lab reports, such as percent broken. docs/quantities.md describes it."""
