"""Label files and videos into a table, on one machine or several, in a way that survives a kill."""
