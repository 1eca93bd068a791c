"""Result columns to JSON, Avro, CSV and Parquet."""
