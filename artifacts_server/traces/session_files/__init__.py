"""The files in which agents keep their conversations. Each format is read into the same turns."""
