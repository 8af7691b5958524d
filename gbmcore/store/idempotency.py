"""The last committed sequence number of each stream of edits."""

from gbmcore.store.sql import Sql


def fetch_last_sequence_number(sql: Sql, stream: str) -> int:
    return sql.fetch_value("SELECT last_number FROM receipts WHERE stream = ?", stream) or 0


def save_sequence_number(sql: Sql, stream: str, sequence_number: int) -> None:
    sql.execute("INSERT OR REPLACE INTO receipts VALUES (?, ?)", stream, sequence_number)
