"""Sign-in pages and the middleware that enforces them."""
