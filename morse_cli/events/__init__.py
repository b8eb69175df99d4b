"""When something moved: finding events, and reporting them."""
