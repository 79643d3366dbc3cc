"""What each batch system's directives and variables mean for a job inside a worker."""
