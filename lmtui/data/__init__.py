"""Reading tables and data sets, from files and from the Hub."""
