"""The formats of files of records. The command line names them before it imports anything heavy."""

from enum import StrEnum


class Format(StrEnum):
    jsonl = "jsonl"
    csv = "csv"
    parquet = "parquet"
    xlsx = "xlsx"  # input only
