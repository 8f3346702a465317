//! The run record: its schema, writer, reader and statistics.
