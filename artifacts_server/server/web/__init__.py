"""The application, with the routes of the kernel's own things."""
