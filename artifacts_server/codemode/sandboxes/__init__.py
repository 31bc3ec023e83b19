"""Running a program in a process of its own, with nothing but a `Bridge` to the outside."""
