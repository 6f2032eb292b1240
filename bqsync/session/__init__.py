"""What the parts of one run share: the connection, scheduler, jobs, budget and leases."""
