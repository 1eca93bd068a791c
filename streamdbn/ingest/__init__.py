"""Messages to evidence columns, and a rejection for each record that cannot be used."""
