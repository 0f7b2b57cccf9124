"""Read the logs that training tools and users' scripts write, and make runs of them. See docs/logs.md."""
