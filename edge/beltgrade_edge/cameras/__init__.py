"""Where frames come from: the drivers, and the feed that supervises one of them."""
