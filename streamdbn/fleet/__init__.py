"""What the fleet page and `replay --plot` show. It is all in memory, and no posterior or alert depends on it."""
