"""Arrays in, arrays filled. Back ends know nothing of tensors or of the graph."""
