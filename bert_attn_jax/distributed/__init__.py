"""The processes of a job: starting, sharing out work, messages and stopping."""
