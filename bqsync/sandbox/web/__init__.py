"""HTTP plumbing: the listening socket, requests and replies, routes, uploads and batches."""
