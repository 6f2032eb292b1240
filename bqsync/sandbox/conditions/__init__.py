"""What a test can set and measure: faults, quotas, permissions, keys, latency and usage."""
