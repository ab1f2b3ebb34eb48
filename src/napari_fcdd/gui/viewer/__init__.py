"""What the dock reads from the viewer, and what it draws there."""
