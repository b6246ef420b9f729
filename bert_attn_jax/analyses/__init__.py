"""What each head looks at, as reducers and the host code that finishes them."""
