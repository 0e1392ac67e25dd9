"""What real MXNet gets wrong or does silently, found from the graph alone. Nothing here affects our own plans."""
