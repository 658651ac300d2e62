"""One path that looks up, waits, computes and stores, for single and batched calls."""
