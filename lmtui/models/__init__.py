"""Where a model's files are: on the Hub, in a folder or in our cache."""
