"""What REST and the pages share."""
