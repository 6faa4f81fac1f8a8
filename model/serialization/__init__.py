"""The model file: its schema, reader, writer, migration and redaction."""
