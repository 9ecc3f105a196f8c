"""Files in, a Parquet dataset out, and CSR batches back."""
