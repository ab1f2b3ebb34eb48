"""The dock's pages, and the forms on them."""
