"""What is stored of writes: locks, idempotency records and the keys that models have used."""
