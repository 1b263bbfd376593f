"""Files on servers: HTTP, S3, Google Cloud Storage and the Hub."""
