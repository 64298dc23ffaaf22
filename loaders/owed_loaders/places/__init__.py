"""Where sources lie: on disk, in S3 and on the Hugging Face hub."""
