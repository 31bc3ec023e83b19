"""The JSON that the REST API takes and gives, shared by the server and the client."""
