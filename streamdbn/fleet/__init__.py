"""What the fleet page and `replay --plot` show. No posterior or alert depends on it."""
