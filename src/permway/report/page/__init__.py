"""report.html: one file that needs no network, with its images in a directory beside it."""
