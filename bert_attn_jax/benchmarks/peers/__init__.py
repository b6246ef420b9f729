"""The same work, as a careful user would write it with other libraries."""
